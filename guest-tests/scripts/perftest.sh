#!/bin/bash
# Runs the benchmark's jobs as the host puts them in /share, and says when each has ended.

perftest() {
    [[ $MODEL != rxe ]] || set -- "$@" --gid-index "$GID_INDEX"
    pair "$@" --CPU-freq
}

verbs_bench() {
    pair /tmp/verbs-bench --gid-index "$GID_INDEX" "$@"
}

# Like `pair`, for a client that is given the server's RDMA address: over_rdma SERVER CLIENT
over_rdma() {
    local address
    read -r address _ < <(getent hosts node0-ib)
    pair bash -c "if ((\$#)); then $2 $address; else $1; fi" over_rdma
}

# Runs a command while both nodes lose 1% of the packets that they send.
lossy() {
    if [[ $MODEL == rxe ]]; then
        tc qdisc add dev eth0 root netem loss 1% limit 100000 && "$@" && tc qdisc delete dev eth0 root
    else
        monitor fault loss --rate 1% --seed $RANDOM && "$@" && monitor fault clear
    fi
}

connected_mode() {
    [[ $MODEL != rxe ]] || return 0
    echo connected >/sys/class/net/ib0/mode && ip link set ib0 mtu 65520 && barrier
}

cp /share/*-bench /tmp
ulimit -n 20000
# Waiting on a silent pipe starts no process, so a node without a job is nearly idle.
exec 7<> <(:)
for ((job = 0; ; job++)); do
    until [[ -e /share/job$job ]]; do read -rt 0.05 -u 7; done
    eval "$(</share/job$job)" 2>&1 && barrier
    echo "job ended: $?"
done
