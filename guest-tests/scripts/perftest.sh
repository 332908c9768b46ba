#!/bin/bash
# Runs the benchmark's commands, and prints the client's line of figures for each.
# shellcheck source=guest-tests/scripts/checks.sh
source /share/checks.sh

# Soft-RoCE does not survive every command, which must not cost the other figures.
survive=(sh -c '"$@" || true' survive)

while read -ra command <&7; do
    [[ $MODEL != rxe ]] || command+=(--gid-index "$GID_INDEX")
    check "${command[*]}" pair "${survive[@]}" "${command[@]}" --CPU-freq
    echo "figures $(grep -E '^ [0-9]+ +[0-9]+ ' $output)"
done 7</share/commands
conclude
