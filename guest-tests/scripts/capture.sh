#!/bin/bash
# Reads the capture that this node's own card is writing, then breaks a rule under --strict.
# shellcheck source=guest-tests/scripts/checks.sh
source /share/checks.sh

tshark_decodes() {
    local summary wanted
    cp /share/card.pcapng /tmp
    # The payload is noise, which tshark would otherwise take for broken upper protocols.
    summary=$(tshark -r /tmp/card.pcapng --only-protocols erf,infiniband -T fields \
        -e _ws.col.info -e _ws.malformed) || return
    echo "$summary" | cut -c1-70 | sort | uniq -c
    ! grep -i malformed <<<"$summary" || return
    for wanted in 'SubnGet(NodeInfo)' 'SubnSet(PortInfo)' 'SubnAdmSet(MCMemberRecord)' 'RC Send' 'RC Acknowledge'; do
        grep -qF "$wanted" <<<"$summary" || ! echo "no $wanted" || return
    done
}

check "traffic" loopback /share/verbs-check --only rc/segments
check "tshark decodes the capture" tshark_decodes
# The card ends here, after which every register reads as all ones.
loopback /share/verbs-check --only provoke/ >/dev/null 2>&1 &
until dmesg | grep -q 'Catastrophic error detected'; do
    sleep 0.2
done
echo "all checks passed"
