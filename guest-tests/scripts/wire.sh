#!/bin/bash
# Soft-RoCE's node, node0, captures what the mthca card on node1 sends; tshark and scapy judge it.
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

((NODE == 1)) || check "tcpdump listens" start_capture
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
conclude
