#!/bin/bash
# The first process of a node: brings up its devices, then runs the script or the user's shell.
#
# On the control port it says "ready", "failed REASON" or "left" (the shell has ended), and hears
# "start BOOT" and "size ROWS COLUMNS". The script's status follows its output, on those ports.
lab=/run/lab
PORT_PATIENCE=60

# shellcheck source=/dev/null
source $lab/settings

fail() {
    echo "failed $*" >&3
    exec sleep infinity
}

# Gives the lab's virtio ports their names. They appear a moment after their driver loads.
open_ports() {
    local entry name
    mkdir $lab/port
    until [[ -e $lab/port/control ]]; do
        for entry in /sys/class/virtio-ports/*; do
            if read -r name <"$entry/name" && [[ ! -e $lab/port/$name ]]; then
                ln -s "/dev/${entry##*/}" "$lab/port/$name"
            fi
        done 2>/dev/null
    done
    exec 3<>$lab/port/control
}

start_ethernet() {
    local setting
    echo "node$NODE" >/proc/sys/kernel/hostname
    echo "$(<$lab/hosts)" >/etc/hosts
    # eth0 must not answer for ib0's address, which the card may have on the bridge.
    echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore
    # As on an installed Debian. A raw socket would fill with others' requests as ping starts.
    echo '0 2147483647' >/proc/sys/net/ipv4/ping_group_range
    # Until a link-local address has been checked for duplicates, which takes up to two seconds,
    # the connection manager cannot resolve any IPv6 address.
    for setting in /proc/sys/net/ipv6/conf/*/accept_dad; do
        [[ ! -e $setting ]] || echo 0 >"$setting"
    done
    modprobe virtio_net
    {
        echo 'link set lo up'
        # The order of the addresses is that of Soft-RoCE's GIDs.
        [[ $MODEL != rxe ]] || echo "address add ${rdma_address:?} dev eth0"
        echo "address add ${ethernet_address:?} dev eth0"
        echo "link set eth0 mtu ${ethernet_mtu:?} up"
        if [[ $MODEL == rxe && -d /proc/sys/net/ipv6 ]]; then
            echo "address add ${rdma_address6:?} dev eth0"
        fi
    } | ip -batch -
}

# await WHAT FILE PATTERN: waits until the line in a sysfs file matches.
await() {
    local state limit=$((SECONDS + PORT_PATIENCE))
    until read -r state <"$2" && [[ $state =~ $3 ]]; do
        ((SECONDS < limit)) ||
            fail "$1 is still '$state' after $PORT_PATIENCE s; --wait driver lets you look"
        sleep 0.05
    done
}

# Waits until the port's state matches the pattern $1.
await_port() {
    local state=/sys/class/infiniband/$DEVICE/ports/1/state
    if [[ ! -e $state ]]; then
        fail "${driver:?} loaded, but found no device or gave up on it; --wait driver lets you look"
    fi
    if [[ $MODEL != rxe ]]; then
        ib0-up || fail "cannot bring up ib0: the kernel needs ib_ipoib and IPv6"
    fi
    await 'the port' "$state" "$1"
}

# A pipe stands before each port, because only one process at a time can open a port.
run_script() {
    local status
    exec 4> >(exec cat >$lab/port/stdout) 5> >(exec cat >$lab/port/stderr)
    $lab/script </dev/null >&4 2>&5 3>&- 4>&- 5>&-
    status=$?
    printf '\036softhca exit %d\n' $status >&4
    printf '\036softhca exit %d\n' $status >&5
}

run_shells() {
    while :; do
        $lab/busybox setsid -c /bin/bash --rcfile $lab/bashrc -i <>/dev/hvc0 >&0 2>&0 3>&-
        echo left >&3
    done
}

open_ports
# From here on, the kernel's warnings reach the user.
echo 5 >/proc/sys/kernel/printk

# A card's driver mostly sleeps while it starts, so the rest is done meanwhile.
if [[ ${wait:?} != boot ]]; then
    modprobe "${driver:?}" &
    loading=$!
fi
start_ethernet || fail "cannot bring up eth0: the guest needs virtio_net, kmod and iproute2"
cd "$HOME" || cd /
if [[ -n ${shared?} ]]; then
    { mkdir -p /share && mount -t 9p -o cache=mmap,msize=512000 share /share && cd /share; } ||
        fail "cannot mount /share: the kernel needs 9p and 9pnet_virtio"
fi
# A kernel of the user's own may lack some of these.
modprobe --all --quiet ib_uverbs ib_umad rdma_ucm

if [[ $wait != boot ]]; then
    wait "$loading" || fail "cannot load $driver"
    if [[ $MODEL == rxe ]]; then
        rdma link add "$DEVICE" type rxe netdev eth0
    fi
fi
case $wait in
init) await_port 'INIT|ARMED|ACTIVE' ;;
active)
    await_port ACTIVE
    [[ $MODEL == rxe ]] || await "ib0's carrier" /sys/class/net/ib0/carrier 1
    ;;
esac

ulimit -l unlimited
echo ready >&3
while read -r order first second <&3; do
    case $order in
    size)
        # A terminal forgets its size whenever it is closed, so each new shell sets it again.
        echo "stty -F /dev/hvc0 rows $first cols $second" >$lab/resize
        sh $lab/resize
        ;;
    start)
        export BOOT=$first
        # Job control keeps the shell from starting them with SIGINT ignored.
        set -m
        if [[ -e $lab/script ]]; then run_script & else run_shells & fi
        set +m
        ;;
    esac
done
