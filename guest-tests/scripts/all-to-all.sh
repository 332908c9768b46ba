#!/bin/bash
# Every node pings every other over IPoIB. Then all of them write to node0 at once.
# shellcheck source=guest-tests/scripts/subnet-checks.sh
source /share/subnet-checks.sh

writes=(ib_write_bw --CPU-freq --qp-timeout 20 --iters 100)

listens_to_all() {
    (($(ss --no-header --listening --tcp '( sport >= 19000 and sport < 19100 )' | wc -l) >= NODE_COUNT))
}

converge() {
    local sender
    if ((NODE == 0)); then
        for ((sender = 0; sender < NODE_COUNT; sender++)); do
            "${writes[@]}" --port $((19000 + sender)) &
        done
        eventually listens_to_all || return
    fi
    barrier && "${writes[@]}" --port $((19000 + NODE)) node0 && barrier && ! counted sequence_naks_sent
}

check "the subnet has every card" prints "^$NODE_COUNT$" bash -c 'ibhosts | wc -l'
for other in $PEERS; do
    check "ping $other" pings -s 2000 "$other-ib"
done
check "eight senders into one port lose nothing" converge
check "the kernel's log is clean" log_is_clean
conclude
