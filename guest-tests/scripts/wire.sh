#!/bin/bash
# Soft-RoCE's node, node0, captures what the mthca card on node1 sends; tshark and scapy judge it.
# Then it signals congestion to that card, and to the qib card on node2.
# shellcheck source=guest-tests/scripts/checks.sh
source /share/checks.sh

capture=/tmp/card.pcap

start_capture() {
    tcpdump -i eth0 -Q in --immediate-mode -s 4200 -B 16384 -Z root -w $capture \
        udp port 4791 2>/tmp/tcpdump.log &
    tcpdump=$!
    until grep -q listening /tmp/tcpdump.log; do
        kill -0 $tcpdump || return
    done
}

# Every packet must decode without complaint, and each of the given opcodes must be among them.
tshark_decodes() {
    local opcode fields
    # The payload is noise, which tshark would otherwise take for broken upper protocols.
    fields=$(tshark -r $capture --only-protocols eth,ethertype,ip,udp,infiniband \
        -T fields -e infiniband.bth.opcode -e _ws.malformed -e frame.protocols) || return
    echo "$fields" | sort | uniq -c
    ! grep -i malformed <<<"$fields" || return
    for opcode; do
        grep -qE "^$opcode\b" <<<"$fields" || ! echo "no packet has opcode $opcode" || return
    done
}

# Succeeds if the queue pair $1's rate has a divisor that matches $2.
is_slowed_by() {
    monitor --json qps "$1" | grep -E "\"slowed_by\":$2"
}

# Once the writes flow, prints the row of their queue pair.
streams() {
    monitor top --count 1 | grep -qE '^ +0x' && monitor qps --where type=rc | grep ' RTS '
}

# node1 writes to node0 without end, and node0 floods its queue pair with CNPs for a while.
congest() {
    local stream=(ib_write_bw --CPU-freq --gid-index "$GID_INDEX" --qp-timeout 20 --run_infinitely) qpn
    if ((NODE == 0)); then
        coproc { exec python3 /share/cnp.py node1-ib $((1 << 30)); }
        read -r -u "${COPROC[0]}" || return
        "${stream[@]}" &
        eventually listens 18515 && barrier && barrier || return
        echo "$(</share/qpn)" >&"${COPROC[1]}"
        barrier && kill "$COPROC_PID" && barrier
    elif ((NODE == 1)); then
        barrier
        "${stream[@]}" node0 &
        read -r qpn _ < <(eventually streams) && echo "$qpn" >/share/qpn || return
        is_slowed_by "$qpn" null && barrier && eventually is_slowed_by "$qpn" '[1-9]' && barrier &&
            eventually is_slowed_by "$qpn" null && eventually streams && barrier
    else
        barrier && barrier && barrier && barrier
    fi || return
    # The server goes first, since it would end by itself with its client.
    ((NODE != 0)) || pkill ib_write_bw || return
    barrier && { ((NODE != 1)) || pkill ib_write_bw; }
}

((NODE != 0)) || check "tcpdump listens" start_capture
check_bytes pair --only /segments --only both-ways --only atomics
if ((NODE == 0)); then
    kill -INT "$tcpdump"
    wait "$tcpdump"
    # All of RC's, UC's and UD's, but for those that invalidate a key.
    check "tshark decodes every packet" tshark_decodes {0..20} {32..43} 100 101
    cat $output
    check "scapy computes the same ICRC" python3 /share/icrc.py $capture
    cat $output
fi

# The traffic class fills the IP header's ECN bits, and 3 is a router's mark of congestion.
check "marked writes" pair ib_write_bw --CPU-freq --gid-index "$GID_INDEX" --tclass 3 --iters 20 --bidirectional
((NODE != 1)) || check "a mark draws a CNP" counted cnps_sent
((NODE != 0)) || check "scapy sends a CNP" python3 /share/cnp.py node2-ib 1 <<<1
check "CNPs slow mthca's writes, which then recover" congest
((NODE != 1)) || check "mthca counts them" counted cnps_received
((NODE != 2)) || check "qib's guest is spared a CNP" eventually counted rx_dropped_congestion_notice
conclude
