# shellcheck shell=bash
# Named checks for guest scripts. Each prints "ok NAME"; the first to fail prints "FAILED NAME" and
# all that its command printed, and ends the script. A script's last step is `conclude`.

output=/tmp/check.out

# Runs a command, under a name.
check() {
    local name=$1 start=${EPOCHREALTIME/./}
    shift
    if "$@" >$output 2>&1; then
        echo "ok $name ($(((${EPOCHREALTIME/./} - start) / 1000)) ms)"
    else
        echo "FAILED $name (status $?)"
        cat $output
        exit 1
    fi
}

# Runs a command until it succeeds, for at most a minute.
eventually() {
    local end=$((SECONDS + 60))
    until "$@"; do
        ((SECONDS < end)) || return
        sleep 0.1
    done
}

# Succeeds if a program listens on the TCP port $1.
listens() {
    [[ $(ss --no-header --listening --tcp "sport = $1") ]]
}

# Succeeds if the card's counter $1 is above zero.
counted() {
    monitor counters | grep -E "^ *$1 +[1-9]"
}

# Fails if the card saw its driver do what hardware forbids, other than the pattern $1.
no_violations() {
    local list
    [[ $MODEL != rxe ]] || return 0
    # A card that a test serves by itself runs with --strict instead.
    list=$(monitor violations 2>&1) || [[ $list == *'no card that the lab serves' ]] || return
    [[ $list != monitor:* ]] || return 0
    ! grep -vE "^none\$|^\$|^ +after ${1:+|$1}" <<<"$list"
}

# Ends a script. $1 matches the violations that it has provoked on purpose.
# shellcheck disable=SC2120 # Most provoke none.
conclude() {
    check "no violations" no_violations "${1-}"
    barrier || exit
    echo "all checks passed"
}

# Runs both ends of verbs-check on this node.
loopback() {
    "$@" &
    "$@" localhost && wait $!
}

# Runs verbs-check by $1, which is pair or loopback, and shows its summary.
check_bytes() {
    check "verbs-check $*" "$1" /share/verbs-check --gid-index "$GID_INDEX" "${@:2}"
    cat $output
}

# rping, which verifies its data, with the server on node $1. $2 is 6 for IPv6.
rping_to() {
    local options=(-V -C 5 -S 9000 -a "node$1-ib${2-}")
    if ((NODE == $1)); then
        timeout 120 rping -s "${options[@]}" &
        until [[ $(rdma resource show cm_id state LISTEN) ]]; do
            kill -0 $! || return
        done
        barrier && wait $!
    else
        barrier && timeout 120 rping -c "${options[@]}"
    fi
}

port_is_active() {
    local state
    until read -r _ state <"/sys/class/infiniband/$1/ports/1/state" && [[ $state == ACTIVE ]]; do
        [[ -e /sys/class/infiniband/$1 ]] || return
        sleep 0.05
    done
}

# Warnings that say only that the host is busy or the processor emulated.
slow_host='hrtimer: interrupt took|clocksource|sched: |workqueue: .* hogged|tsc: |TSC '
slow_host+='|NOP command failed to generate interrupt|Trying again with MSI-X disabled'
slow_host+='|bandwidth to PIO buffers is only|Budget exhausted after napi rescheduled'

# ib_qib's own: it copies unaligned data past the declared end of a header, within the allocation.
driver_fault='field-spanning write .* at drivers/infiniband/hw/qib/qib_verbs.c'
# ib_core's own: a join can end while it rewrites its GID cache (docs/debugging.md). IPoIB joins again.
driver_fault+='|ib_address_create failed -ENODATA|multicast join failed for .*, status -61'
# ib_sa forgets the manager at each event of the port, and IPoIB may want a path just then.
driver_fault+='|ib_sa_path_rec_get failed: -11'

# Fails if the kernel has warned since the driver first spoke, of anything but the pattern $1.
# A backtrace counts as one warning.
log_is_clean() {
    # Soft-RoCE logs every error completion, and is not ours to judge.
    [[ $MODEL != rxe ]] || return 0
    dmesg --raw | awk -v allowed="$slow_host|$driver_fault${1:+|$1}" '
        /ib_mthca|ib_qib/ { loaded = 1 }
        !loaded || !/^<[0-4]>/ { next }
        { warning = warning $0 "\n" }
        /\[ cut here \]/ { tracing = 1 }
        /\[ end trace / { tracing = 0 }
        tracing { next }
        warning !~ allowed { printf "%s", warning; warned = 1 }
        { warning = "" }
        END { printf "%s", warning; exit warned || tracing || !loaded }'
}
