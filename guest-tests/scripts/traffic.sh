#!/bin/bash
# The stock tools and verbs-check, from node1 to node0.
# shellcheck source=guest-tests/scripts/checks.sh
source /share/checks.sh

route=()
largest=$((8 << 20))
if [[ $MODELS == *rxe* ]]; then
    route=(--gid-idx "$GID_INDEX")
    # Soft-RoCE has no flow control for reads, and crawls through long ones.
    largest=$((128 << 10))
fi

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
    ((${#route[@]} == 0)) || set -- --gid-index "$GID_INDEX" "$@"
    # A busy host upsets the tool's clock, and can outlast its default timeout of 67 ms.
    pair timeout 120 "$tool" --CPU-freq --qp-timeout 18 "$@" || return
    ((NODE == 0)) || grep -qE "^ $size +[1-9]" $output
}

# The eight words must be those of a send error with syndrome 2, for the QP and WQE that it names.
provider_dumps_cqe() {
    local heading='local QP operation err \(QPN ([0-9a-f]{6}), WQE @ ([0-9a-f]{8})' words
    [[ $(</tmp/provoked) =~ $heading ]] || return
    words=$(awk '/^  \[..\] / { printf "%s ", $NF }' /tmp/provoked)
    echo "$words"
    [[ $words == "00${BASH_REMATCH[1]} 00000000 00000000 00000000 02000000 00000000 ${BASH_REMATCH[2]} ff000000 " ]]
}

check_perftest() {
    check "$*" perftest "$@"
}

[[ $MODEL == rxe ]] || check ibv_devinfo describes_the_card

for tool in ibv_{rc,uc,ud,srq}_pingpong; do
    check "$tool" pair timeout 120 "$tool" "${route[@]}" --iters 50
    check "$tool --events" pair timeout 120 "$tool" "${route[@]}" --iters 50 --events
done

for tool in ib_{write,read,send}_{bw,lat}; do
    check_perftest "$tool" 1 --iters 50
    check_perftest "$tool" $largest --iters 5
done
check_perftest ib_send_bw 65537 --iters 200
check_perftest ib_atomic_bw 8 --iters 200
check_perftest ib_atomic_lat 8 --iters 50 --atomic_type CMP_AND_SWAP
# These two lose what finds no receive, so each has one for every message.
check_perftest ib_send_bw 1000 --iters 64 --rx-depth 64 --connection UC
check_perftest ib_send_bw 1000 --iters 64 --rx-depth 64 --connection UD

check "rping" rping_to 0

check_bytes pair --skip provoke/
if [[ $MODELS == 'mthca mthca' ]]; then
    # These rearm before they poll, and take each event for one completion.
    for tool in ib_{send,read,atomic}_lat; do
        check_perftest "$tool" 8 --iters 500 --events
    done
    # mthca counts requests in 16 bits.
    check_perftest ib_send_bw 2 --iters 70000
    check_perftest ib_send_bw 2 --iters 70000 --use-srq
    ((NODE == 0)) || check_bytes loopback --skip provoke/ --seed 2
fi
check "kernel log" log_is_clean

check "no violations so far" no_violations

# Drivers and cards rightly complain of these cases, so they come last.
check_bytes pair --only provoke/
if [[ $MODEL == mthca ]] && ((NODE == 1)); then
    cp $output /tmp/provoked
    check "the provider dumps a malformed WQE's completion" provider_dumps_cqe
fi
check "kernel log after a CQ overrun" log_is_clean 'CQ overrun|CQ is full'
conclude 'a CQ must not be overrun|a send WQE must be'
