#!/bin/bash
# `pair COMMAND...`, called on every node: node0 runs COMMAND as a server, and once that listens
# node1 runs `COMMAND... node0`. It returns on all nodes when both have ended.
if (($# == 0 || NODE_COUNT < 2)); then
    echo 'usage: pair COMMAND..., on every node of a lab of two or more' >&2
    exit 2
fi

listeners() {
    ss --no-header --listening --tcp --numeric
    rdma resource show cm_id state LISTEN 2>/dev/null
}

if ((NODE == 0)); then
    before=$(listeners)
    "$@" &
    server=$!
    trap 'kill $server 2>/dev/null' EXIT
    while kill -0 $server 2>/dev/null && [[ $(listeners) == "$before" ]]; do
        sleep 0.05
    done
fi
barrier || exit
# A side that fails returns at once: the other may be waiting for it for ever.
case $NODE in
0) wait "$server" || exit ;;
1) "$@" node0 || exit ;;
esac
barrier
