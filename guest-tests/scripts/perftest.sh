#!/bin/bash
# Runs the benchmark's rows, each "TOOL SIZE OPTIONS...", and prints perftest's line of figures.
# shellcheck source=guest-tests/scripts/checks.sh
source /share/checks.sh

while read -ra row <&7; do
    check "ib_${row[*]}" perftest "${row[@]}"
    if ((NODE == client)); then
        echo "figures $(grep -E "^ ${row[1]} " $output)"
    fi
done 7</share/rows
conclude
