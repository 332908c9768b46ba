# shellcheck shell=bash
# Named checks for guest scripts. Every node calls the same checks in the same order, and ends
# with `conclude`. A check prints "ok NAME", or "FAILED NAME" and all that its command printed.

read -ra models <<<"${MODELS:?}"
failures=()
output=/tmp/check.out
port=20000
# The nodes on which `pair` runs its two ends.
client=$((NODE_COUNT - 1))
server=0

# Runs a command, under a name.
check() {
    local name=$1 start=${EPOCHREALTIME/./}
    shift
    if "$@" >$output 2>&1; then
        echo "ok $name ($(((${EPOCHREALTIME/./} - start) / 1000)) ms)"
    else
        echo "FAILED $name (status $?)"
        cat $output
        failures+=("$name")
    fi
}

conclude() {
    barrier
    if ((${#failures[@]})); then
        printf 'failed: %s\n' "${failures[@]}"
        exit 1
    fi
    echo "all checks passed"
}

# Waits until the process $1 listens on $port, or is gone.
await_listener() {
    local pattern
    printf -v pattern ':%04X [0:]+ 0A ' $port
    until [[ $(</proc/net/tcp)$(</proc/net/tcp6) =~ $pattern || ! -e /proc/$1 ]]; do
        sleep 0.02
    done
}

# Runs a command as a server and, once that listens, as its client, with the server's name added.
# The two may be on one node.
pair() {
    local status=0 listener
    ((++port))
    if ((NODE == server)); then
        timeout 120 "$@" --port $port &
        listener=$!
        await_listener $listener
    fi
    barrier
    if ((NODE == client)); then
        timeout 120 "$@" --port $port "node$server" || status=$?
    fi
    if ((NODE == server)); then
        wait "$listener" || status=$?
    fi
    return $status
}

direction() {
    echo "${models[client]} $client to ${models[server]} $server"
}

# Runs verbs-check with the given options. The cases that it cannot apply are shown.
check_bytes() {
    check "verbs-check $* ($(direction))" pair /share/verbs-check "$@"
    if ((NODE == client)); then
        grep -E '^inapplicable|, 0 failed$' $output
    fi
}

# Runs perftest's ib_$1 with messages of $2 bytes, and any further options.
perftest() {
    local tool=ib_$1 size=$2
    shift 2
    # Atomics have one size, and refuse to be told it.
    [[ $tool == ib_atomic_* ]] || set -- --size "$size" "$@"
    [[ $MODEL != rxe ]] || set -- --gid-index "$GID_INDEX" "$@"
    # A busy host upsets the tool's clock, and can outlast its default timeout of 67 ms.
    pair "$tool" --CPU-freq --qp-timeout 18 "$@" || return
    ((NODE != client)) || grep -qE "^ $size +[1-9]" $output
}

port_is_active() {
    local state
    until read -r _ state <"/sys/class/infiniband/$1/ports/1/state" && [[ $state == ACTIVE ]]; do
        [[ -e /sys/class/infiniband/$1 ]] || return
        sleep 0.05
    done
}

# Warnings that say only that the host was busy. On such a host ib_mthca falls back to INTx.
busy_host='hrtimer: interrupt took|clocksource|sched: |workqueue: .* hogged|tsc: |TSC '
busy_host+='|NOP command failed to generate interrupt|Trying again with MSI-X disabled'

# Fails if the kernel has warned since the driver first spoke, of anything but the pattern $1.
log_is_clean() {
    local allowed="$busy_host|bandwidth to PIO buffers is only${1:+|$1}"
    dmesg --raw | awk -v allowed="$allowed" '
        /ib_mthca|ib_qib|rdma_rxe/ { loaded = 1 }
        loaded && /^<[0-4]>/ && $0 !~ allowed { print; warned = 1 }
        END { exit warned || !loaded }'
}
