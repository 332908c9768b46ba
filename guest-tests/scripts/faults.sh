#!/bin/bash
# Makes node1's card fail in each way, and sees the stock driver and the transport recover.
# shellcheck source=guest-tests/scripts/checks.sh
source /share/checks.sh

logged() {
    dmesg | grep -- "$1"
}

port_is() {
    grep "$1" "/sys/class/infiniband/$DEVICE/ports/1/state"
}

# Runs a check on node1, while node0 only answers.
on_node1() {
    ((NODE == 0)) || check "$@"
    barrier
}

spoil_packets() {
    monitor fault loss --rate 0.5% --seed "$((NODE + 1))" &&
        monitor fault duplicate --rate 1% --seed 3 &&
        monitor fault reorder --rate 1% --seed 4 &&
        monitor fault corrupt --rate 0.5% --seed 5 &&
        monitor fault delay 3 --rate 0.5% --seed 6
}

traces_a_ping() {
    ping -i 0.05 -w 4 node0-ib >/dev/null &
    monitor trace --seconds 3 >/tmp/trace
    wait
    local line
    for line in 'doorbells +send qpn:' 'wqes +QP .* SEND dlid:' 'packets +out .*UD_SEND_ONLY' \
        'packets +in .*UD_SEND_ONLY' 'cqes +CQ .* received SendOnly' 'interrupts +MSI-X'; do
        grep -E -m1 "$line" /tmp/trace || return
    done
}

shows_rates() {
    ping -i 0.02 -w 2 node0-ib >/dev/null &
    monitor top --count 1 | grep -E '^ +0x[0-9a-f]+ +local' && wait $!
}

pulls_the_cable() {
    monitor fault link-down && eventually port_is DOWN &&
        monitor fault link-up && eventually port_is ACTIVE && eventually ping -c1 -W1 node0-ib
}

# Querying the port takes a command, whose completion comes by interrupt.
loses_an_interrupt() {
    monitor fault lost-interrupt --rate 100%
    port_is ACTIVE &
    sleep 1
    kill -0 $! && monitor fault clear || return
    local vector
    for vector in 0 1 2; do
        monitor fault spurious-interrupt $vector
    done
    wait $!
}

raises_an_event() {
    stdbuf -oL ibv_asyncwatch >/tmp/events &
    eventually grep 'async event FD' /tmp/events && monitor fault event port-change &&
        eventually grep IBV_EVENT_PORT_ACTIVE /tmp/events && kill $!
}

fails_a_completion() {
    local ends=()
    ibv_rc_pingpong -p 7000 -n 1000000 2>>/tmp/errors &
    ends+=($!)
    eventually listens 7000 || return
    monitor fault completion-error remote-access --nth 100
    ibv_rc_pingpong -p 7000 -n 1000000 localhost 2>>/tmp/errors &
    ends+=($!)
    # Either end may get the error, and the other then waits in vain.
    eventually grep 'remote access error' /tmp/errors || return
    kill "${ends[@]}"
    wait "${ends[@]}" || true
}

# The driver reports its success only as a debug message.
recovers_from_a_catastrophe() {
    echo 1 >/sys/module/ib_mthca/parameters/debug_level
    monitor fault catastrophe && eventually logged 'Catastrophic error detected' &&
        eventually logged 'Reset succeeded' && eventually port_is ACTIVE
}

# The probe waits only a moment for its first interrupt, then tries again by pin.
falls_back_to_intx() {
    rmmod ib_mthca && monitor fault command-hang NOP && modprobe ib_mthca &&
        logged 'Trying again with MSI-X disabled' && grep 'IO-APIC.*mthca' /proc/interrupts &&
        eventually port_is ACTIVE
}

check "arm packet faults" spoil_packets
check_bytes pair --only rc/sizes --only rc/atomics
signs=(dropped_bad_icrc duplicate_requests sequence_naks_sent)
((NODE == 0)) || signs=(sequence_naks_received packets_retransmitted)
for name in "${signs[@]}"; do
    check "$name" counted "$name"
done
check "clear them" monitor fault clear
barrier

on_node1 "trace" traces_a_ping
on_node1 "top" shows_rates
on_node1 "link down and up" pulls_the_cable
on_node1 "lost and spurious interrupts" loses_an_interrupt
on_node1 "asynchronous event" raises_an_event
on_node1 "error completion" fails_a_completion
on_node1 "catastrophic error" recovers_from_a_catastrophe
check_bytes pair --only rc/atomics
on_node1 "a command that never completes" falls_back_to_intx
check_bytes pair --only rc/atomics
conclude
