#!/bin/bash
# A guest that does as its test says. Each order is a file in /share/orders, whose name is a command
# and which is removed once that has succeeded.
# shellcheck source=guest-tests/scripts/checks.sh
source /share/checks.sh

# Each guest is a lab of its own, so the two meet only over InfiniBand.
declare -A address=([survivor]=10.2.0.1 [victim]=10.2.0.2)

become() {
    ip address flush dev ib0 && ip address add "${address[$1]}/24" dev ib0
}

finds_victim() {
    ip neighbour flush dev ib0
    ping -q -c 1 -W 1 "${address[victim]}"
}

# Each function below that takes a host is a server without one, and the survivor's end with one.

# The survivor reads the victim's memory without end, and so always has a request outstanding.
reads() {
    ib_read_bw --CPU-freq --events --noPeak --iters 100000000 --size 16384 --tx-depth 4 \
        --port 7000 "$@" &>/tmp/reads &
    reader=$!
    (($#)) || eventually listens 7000
}

kill_reader() {
    kill -KILL "$reader"
    wait "$reader"
    (($? == 128 + 9))
}

# With status 12 it has run out of retries. It gets 10, a remote access error, from a card that has
# lost its guest's memory and is about to be reset.
reader_fails() {
    ! wait "$reader" && cat /tmp/reads && grep -qE 'Failed status (10|12):' /tmp/reads
}

compares_bytes() {
    runs_cases "${1-}" --only rc/segments --only rc/atomics
}

# $1 is the round, which decides the data and the kind of traffic.
compares_a_mixture() {
    local kinds=(rc/segments ud/sizes rc/ uc/ ud/ error/)
    runs_cases "${2-}" --seed "$1" --only "${kinds[$1 % ${#kinds[@]}]}"
}

# $1 is the host, or empty. The rest choose the cases.
runs_cases() {
    /share/verbs-check "${@:2}" ${1:+"$1"} &>/tmp/bytes &
    if [[ $1 ]]; then
        wait $! || ! cat /tmp/bytes
    else
        eventually listens 18600
    fi
}

# rping ends at the first wrong byte or error completion, and prints a line for each round.
rpings() {
    if (($#)); then
        rping -c -V -v -S 100 -a "$1" &>/tmp/rping &
    else
        rping -s -V -S 100 &
        eventually sh -c 'rdma resource show cm_id | grep LISTEN'
    fi
}

has_rounds() {
    (($(wc -l </tmp/rping) > $1))
}

# Waits for fifty more rounds, as the function $1 judges it.
rping_goes_on() {
    eventually "${1-has_rounds}" $(($(wc -l </tmp/rping) + 50))
}

# A qib's transport is paused along with its guest, so either end may run out of retries.
rping_outlasts_pause() {
    rping_goes_on has_rounds_or_gave_up && ! grep 'data mismatch' /tmp/rping
}

has_rounds_or_gave_up() {
    has_rounds "$1" || { [[ $MODEL == qib ]] && grep -E 'failed status 12|DISCONNECT' /tmp/rping; }
}

# It may have ended with the other end.
ends_rping() {
    pkill rping
    wait
}

# Ping compares the payloads.
floods() {
    ping -i 0.01 -s 1500 -p 5aa5 "${address[victim]}" &>/tmp/ping &
    eventually grep -q 'bytes from' /tmp/ping
}

flood_was_unspoilt() {
    pkill --exact ping && ! grep -E 'wrong data|BAD CHECKSUM' /tmp/ping
}

reloads() {
    rmmod "ib_$MODEL" && modprobe "ib_$MODEL" && port_is_active "$DEVICE" && ib0-up
}

panics() {
    echo c >/proc/sysrq-trigger
}

# The order goes first, or the next boot would obey it again.
reboots() {
    rm "$order" && reboot
}

shopt -s nullglob
while sleep 0.05; do
    for order in /share/orders/*; do
        read -ra words <<<"${order##*/}"
        check "${words[*]}" "${words[@]}"
        rm "$order"
    done
done
