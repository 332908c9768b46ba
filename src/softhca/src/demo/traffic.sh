#!/bin/bash
# Shows the card as the guest sees it, then measures RDMA from node1 to node0.
set -euo pipefail

# measure LABEL COLUMN UNIT COMMAND...: prints one figure from the table that a perftest tool ends in.
measure() {
    local label=$1 column=$2 unit=$3 report
    shift 3
    if ! report=$(pair "$@" --CPU-freq 2>&1); then
        echo "$report" >&2
        return 1
    fi
    ((NODE == 0)) || awk -v label="$label" -v column="$column" -v unit="$unit" -v command="$*" '
        heading { printf "%-24s %9s %-8s %s\n", label, $column, unit, command; found = 1; exit }
        /#bytes/ { heading = 1 }
        END { exit !found }' <<<"$report"
}

port=/sys/class/infiniband/$DEVICE/ports/1
lspci -d 15b3: | cut -d ' ' -f 2-
echo "$DEVICE is $(cut -d ' ' -f 2 <"$port/state") with LID $(($(<"$port/lid"))), on the stock driver of Linux $(uname -r)"

measure 'RDMA write, 64 KiB' 4 MiB/s ib_write_bw -s 65536 -n 10000
measure 'RDMA read, 64 KiB' 4 MiB/s ib_read_bw -s 65536 -n 10000
measure 'RDMA write, 64 B' 5 Mmsg/s ib_write_bw -s 64 -n 20000
measure 'Send latency, 64 B' 5 us ib_send_lat -s 64 -n 500
