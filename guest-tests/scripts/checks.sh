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

conclude() {
    barrier
    echo "all checks passed"
}

# Runs both ends of verbs-check on this node.
loopback() {
    "$@" &
    "$@" localhost && wait $!
}

# Runs verbs-check by $1, which is pair or loopback, and shows its summary.
check_bytes() {
    check "verbs-check $*" "$1" /share/verbs-check "${@:2}"
    cat $output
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
slow_host+='|bandwidth to PIO buffers is only'

# ib_qib's own: it copies unaligned data past the declared end of a header, within the allocation.
driver_fault='field-spanning write .* at drivers/infiniband/hw/qib/qib_verbs.c'

# Fails if the kernel has warned since the driver first spoke, of anything but the pattern $1.
# A backtrace counts as one warning.
log_is_clean() {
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
