#!/bin/bash
# Holds the SDMA engine of node1's qib card with an RDMA write in its queue, and shows the queue.
set -euo pipefail

# IPoIB's chatter would crowd the queue.
ip link set ib0 down
barrier
if ((NODE == 1)); then
    monitor sdma pause >/dev/null
fi
# One write at a time. To its timer a paused engine is a dead link, so the timeout is long.
pair ib_write_bw --size 4096 --iters 5 --tx-depth 1 --qp-timeout 31 --CPU-freq >/tmp/report 2>&1 &
writer=$!

if ((NODE == 1)); then
    until dump=$(monitor sdma) && [[ $dump == *RDMA_WRITE_LAST* ]]; do
        kill -0 $writer || break
        sleep 0.1
    done
    echo 'A write of 4 KiB from qib to mthca waits in the paused SDMA engine:'
    echo '(softhca) sdma'
    echo "$dump"
    monitor sdma resume >/dev/null
fi
if ! wait $writer; then
    cat /tmp/report >&2
    exit 1
fi
((NODE == 0)) || echo 'The engine has resumed, and the write has completed.'
