#!/bin/bash
# The stock tools and verbs-check, from node1 to node0.
# shellcheck source=guest-tests/scripts/checks.sh
source /share/checks.sh

describes_the_card() {
    local info wanted
    declare -A part=([mthca]=$((0x6282)) [qib]=$((0x7322)))
    info=$(ibv_devinfo -v) || return
    echo "$info"
    for wanted in "hca_id:\s+$DEVICE" "vendor_part_id:\s+${part[$MODEL]}" 'phys_port_cnt:\s+1' \
        'state:\s+PORT_ACTIVE' 'link_layer:\s+InfiniBand' 'port_lid:\s+[1-9]' 'sm_lid:\s+[1-9]'; do
        grep -qE "$wanted" <<<"$info" || return
    done
}

# Runs perftest's $1 with messages of $2 bytes. The client must print a line of figures.
perftest() {
    local tool=$1 size=$2
    shift 2
    # Atomics have one size, and refuse to be told it.
    [[ $tool == ib_atomic_* ]] || set -- --size "$size" "$@"
    # A busy host upsets the tool's clock, and can outlast its default timeout of 67 ms.
    pair timeout 120 "$tool" --CPU-freq --qp-timeout 18 "$@" || return
    ((NODE == 0)) || grep -qE "^ $size +[1-9]" $output
}

check_perftest() {
    check "$*" perftest "$@"
}

check ibv_devinfo describes_the_card

for tool in ibv_{rc,uc,ud,srq}_pingpong; do
    check "$tool" pair timeout 120 "$tool" --iters 50
    check "$tool --events" pair timeout 120 "$tool" --iters 50 --events
done

for tool in ib_{write,read,send}_{bw,lat}; do
    check_perftest "$tool" 1 --iters 50
    check_perftest "$tool" $((8 << 20)) --iters 5
done
for tool in ib_{write,read,send}_bw; do
    check_perftest "$tool" 65537 --iters 200
done
check_perftest ib_atomic_bw 8 --iters 200
check_perftest ib_atomic_lat 8 --iters 50 --atomic_type CMP_AND_SWAP
# These two lose what finds no receive, so each has one for every message.
check_perftest ib_send_bw 1000 --iters 64 --rx-depth 64 --connection UC
check_perftest ib_send_bw 1000 --iters 64 --rx-depth 64 --connection UD

check_bytes pair --skip cq-overrun
if [[ $MODELS == 'mthca mthca' ]]; then
    # mthca counts requests in 16 bits.
    check_perftest ib_send_bw 2 --iters 70000
    check_perftest ib_send_bw 2 --iters 70000 --use-srq
    ((NODE == 0)) || check_bytes loopback --skip cq-overrun --seed 2
fi
check "kernel log" log_is_clean

# The drivers rightly warn of an overrun, so it comes last.
check_bytes pair --only cq-overrun
check "kernel log after a CQ overrun" log_is_clean 'CQ overrun|CQ is full'
conclude
