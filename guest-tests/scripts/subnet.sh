#!/bin/bash
# IPoIB, the connection manager and the diagnostic tools on two nodes, under the built-in manager
# with `--pkey 0x8012`.
# shellcheck source=guest-tests/scripts/subnet-checks.sh
source /share/subnet-checks.sh

# Moves 4 MB each way over TCP, to the server's address $1.
streams() {
    sides "iperf3 --server --one-off" "iperf3 --client $1 --bytes 4M --bidir"
}

# The interface $1 reaches its peer with packets of $2 bytes, by IPv4 and IPv6, in the network $3.
check_ipoib() {
    local name="$1 with MTU $2"
    ip address replace "10.$3.0.$((NODE + 1))/24" dev "$1"
    ip address replace "fd$3::$((NODE + 1))/64" dev "$1"
    barrier
    check "$name: ping" pings -M 'do' -s $(($2 - 28)) "10.$3.0.$((peer + 1))"
    check "$name: ping6" pings -M 'do' -s $(($2 - 48)) "fd$3::$((peer + 1))"
    check "$name: iperf3" streams "10.$3.0.$((server + 1))"
    check "$name: iperf3 -6" streams "fd$3::$((server + 1))"
}

ibpings() {
    ibping --Server &
    barrier
    eventually prints ' 0% packet loss' ibping -c 3 -f "$peer_lid"
    local status=$?
    barrier
    kill $!
    return $status
}

# udaddy's buffers fit its own datagrams exactly, and ib_qib needs four bytes more
# (docs/qib.md). So with a qib only the server, given room, can receive.
udaddies() {
    local to_server="udaddy -c 4 -s node$server-ib"
    if [[ $MODELS != *qib* ]]; then
        sides "udaddy -c 4" "$to_server"
    else
        sides "udaddy -c 4 -S 104" "setsid --fork $to_server" || return
        pkill udaddy || true
    fi
}

# The words that port $2 of the node at LID $1 has counted as $3.
counter() {
    perfquery --extended "$1" "$2" | sed -n "s/^$3:\.*//p"
}

# A megabyte written to the server shows at both cards, and at both ports of the switch that it bypassed.
counters_count() {
    local places=("$lid 1 PortXmitData" "1 $((NODE + 1)) PortRcvData"
        "1 $((peer + 1)) PortXmitData" "$peer_lid 1 PortRcvData") before=() place index words
    # shellcheck disable=SC2086
    for place in "${places[@]}"; do before+=("$(counter $place)"); done
    pair ib_write_bw --CPU-freq --size 65536 --iters 16 || return
    ((NODE == client)) || return 0
    sleep 0.2
    for index in "${!places[@]}"; do
        # shellcheck disable=SC2086
        words=$(($(counter ${places[index]}) - before[index]))
        echo "${places[index]}: $words words"
        ((words > 262144 && words < 280000)) || return
    done
}

# The other node loses its link when its port of the switch is disabled, and gets it back.
port_is_switched() {
    on $client ibportstate 1 $((server + 1)) disable || return
    on $server eventually holds "$sysfs/state" '1: DOWN' || return
    on $client fails ping -c 1 -W 1 "$peer_ib" || return
    on $client ibportstate 1 $((server + 1)) enable || return
    eventually holds "$sysfs/state" '4: ACTIVE' && pings "$peer_ib"
}

exchange_lids
check "ibstat" prints "Base lid: $((NODE + 2))$" ibstat
check "ibnetdiscover" prints "^\[$((peer + 1))\].* lid $peer_lid 4xDDR" ibnetdiscover
check "iblinkinfo" prints "Active/ +LinkUp\)==> +$peer_lid +1\[" iblinkinfo
check "ibtracert" prints "switch port.*softhca switch" ibtracert "$lid" "$peer_lid"
check "ibroute" prints "^3 valid lids" ibroute 1
check "sminfo" prints "sm lid 1 .* SMINFO_MASTER" sminfo
check "smpquery by LID" prints "^Lid:\.+$peer_lid$" smpquery portinfo "$peer_lid"
check "smpquery by route" prints "^Lid:\.+$peer_lid$" smpquery -D portinfo 0,1,$((peer + 1))
check "smpquery by both" prints "^Lid:\.+$peer_lid$" smpquery -c portinfo 1 0,$((peer + 1))
check "smpquery pkeys" prints "0xffff 0x8012 0x0000" smpquery pkeys "$peer_lid"
check "saquery nodes" prints "lid\.+$peer_lid$" saquery
check "saquery path" prints "dlid\.+$peer_lid$" saquery --src-to-dst "$lid:$peer_lid"
check "saquery groups" prints "ff12:401b:8012::ffff:ffff" saquery -g
check "saquery members" prints "PortGid\.+fe80::ffff:" saquery -m --smkey 1
check "saquery links" prints "ToLID\.+$peer_lid$" saquery LinkRecord 1
check "saquery ports" prints "LinkState:\.+Active" saquery PortInfoRecord "$peer_lid"
check "saquery manager" prints "SMState\.+3" saquery SMInfoRecord
check "the monitor" prints "ff12:401b:ffff::ffff:ffff +1, 2$" monitor subnet
check "ibping" ibpings
check "perfquery" counters_count

check "rping" rpings
check "ucmatose" sides "ucmatose -c 8 -C 10" "ucmatose -c 8 -C 10 -s node$server-ib"
check "udaddy" udaddies
check "cm-check" sides /share/cm-check "/share/cm-check node$server-ib"
barrier
check "mckey" multicasts

check_ipoib ib0 2044 71
for pkey in 8012 8013; do
    ip link add link ib0 name ib0.$pkey up type ipoib pkey 0x$pkey
done
check_ipoib ib0.8012 2044 72
check "a partition that does not exist has no carrier" fails holds /sys/class/net/ib0.8013/carrier 1
barrier
echo connected >/sys/class/net/ib0/mode
ip link set ib0 mtu 65520
barrier
ip neighbour flush dev ib0
check_ipoib ib0 65520 71
check "ibportstate" port_is_switched
check "the kernel's log is clean" log_is_clean 'will cause multicast packet drops|P_Key 0x8013'
conclude
