#!/bin/bash
# Every node pings every other over IPoIB.
# shellcheck source=guest-tests/scripts/subnet-checks.sh
source /share/subnet-checks.sh

check "the subnet has every card" prints "^$NODE_COUNT$" bash -c 'ibhosts | wc -l'
for other in $PEERS; do
    check "ping $other" pings -s 2000 "$other-ib"
done
check "the kernel's log is clean" log_is_clean 'Budget exhausted'
conclude
