#!/bin/bash
# What is particular to the qib card, on two of them. Node 1 sends and node 0 receives.
# shellcheck source=guest-tests/scripts/checks.sh
source /share/checks.sh

device=/sys/class/infiniband/qib0

is_sender() {
    ((NODE == 1))
}

# One labelled line of a monitor command.
field() {
    monitor "$1" | awk -v label="$2" '$1 == label { print $2; exit }'
}

identity_is_the_cards() {
    local guid
    guid=$(<$device/node_guid)
    [[ 0x${guid//:/} == "$(field info guid)" ]] &&
        (($(<$device/ports/1/lid) == $(field info lid))) &&
        [[ $(field info port_state) == Active && $(<$device/ports/1/rate) == *"4X DDR"* ]] &&
        grep QLE7340 $device/board_id
}

cable_is_described() {
    dd bs=4096 count=1 </tmp/ipathfs/0/qsfp1 | grep Vendor:softhca
}

counters_agree() {
    (($(<$device/ports/1/counters/port_xmit_packets) > 1000)) &&
        (($(<$device/ports/1/counters/port_xmit_packets) == $(field counters tx_packets))) &&
        (($(<$device/ports/1/counters/port_rcv_data) * 4 == $(field counters rx_bytes)))
}

# PSM's first two requests on the driver's own device: assign a context, and set it up.
open_psm_context() {
    perl -e '
        my $answer = "\0" x 1024;
        open(my $device, "+<", "/dev/ipath0") or die "open: $!";
        for my $request (23, 24) {
            my $command = pack("L x4 L4 S2 L P", $request, 0x1000d, 0, 1024, 0, 0, 0, 0, $answer);
            syswrite($device, $command) or die "request $request: $!";
        }'
}

engine_is() {
    monitor sdma history 1 | grep -q "^SDMA engine $1"
}

received_more_than() {
    (($(field counters rx_packets) > $1))
}

# The lines that both dumps have. The driver also lists its requests, which no card can see.
comparable() {
    grep -oE 'SDMA (senddma|sendctrl|ppd->|sdma_descq|sdmadesc).*'
}

queue_is_full() {
    monitor sdma | grep -qE '^SDMA sdma_descq_freecnt: [0-2]$'
}

# Leaves the dump in /tmp/paused.
queue_is_still() {
    monitor sdma >/tmp/paused && sleep 0.2 && monitor sdma | cmp --silent - /tmp/paused
}

log_has() {
    dmesg | grep -q "$1"
}

dumps_agree() {
    monitor sdma pause && eventually queue_is_full && monitor sdma step 3 || return
    eventually queue_is_still || return
    monitor sdma fail gen-mismatch && eventually log_has 'SDMA txp->start_idx' && eventually engine_is paused || return
    dmesg | comparable >/tmp/drivers
    monitor sdma error | comparable | diff - /tmp/drivers || return
    # The error has halted the engine since our first dump, and changed nothing else.
    diff <(comparable </tmp/paused | grep -v senddmastatus) <(grep -v senddmastatus /tmp/drivers) &&
        (($(grep -c sdmadesc /tmp/drivers) >= 250)) &&
        grep -E '^SDMA packet first:[0-9]+ next:[0-9]+ .*RC_RDMA_WRITE_FIRST.* dlen:0x00010000$' /tmp/paused &&
        monitor sdma resume
}

# Starts an endless stream of RC writes as process $stream. An error completion would end it.
start_stream() {
    local command=(ib_write_bw --CPU-freq --size 65536 --qp-timeout 17 --tx-depth 16 --run_infinitely)
    if is_sender; then
        barrier
        "${command[@]}" node0 >/tmp/stream 2>&1 &
    else
        "${command[@]}" >/tmp/stream 2>&1 &
        eventually listens 18515
        barrier
    fi
    stream=$!
}

# Waits for more acknowledgements than the stream has messages in flight.
traffic_flows() {
    eventually received_more_than $(($(field counters rx_packets) + 100))
}

# Raises the error $1, which the driver must log as $2, and waits for traffic to flow again.
recovers_from() {
    dmesg --clear
    monitor sdma fail "$1" && traffic_flows && { [[ -z $2 ]] || log_has "$2"; }
}

has_queued_a_packet() {
    monitor sdma >/tmp/paused && grep -q 'sdmadesc.*flags:...F' /tmp/paused
}

# Has the test flip the bits $2 in word $1 of a queued packet's first descriptor. The card must
# raise the error that the driver logs as $3, and traffic must flow again.
survives_flipping() {
    local base index
    dmesg --clear
    monitor sdma pause && eventually has_queued_a_packet || return
    base=$(awk '$2 == "senddmabase:" { print $3 }' /tmp/paused)
    index=$(sed -nE '/flags:...F/ { s/^SDMA sdmadesc\[([0-9]+).*/\1/p; q }' /tmp/paused)
    echo "$((base + 16 * index + 8 * $1)) $(($2))" >/share/flip
    eventually test ! -e /share/flip && monitor sdma resume && eventually log_has "$3" && traffic_flows
}

# Without interrupts the receiver's driver empties no buffer, while the sender fills them all.
overflows() {
    is_sender || monitor fault lost-interrupt --rate 100% || return
    pair ib_write_bw --CPU-freq --connection UC --size 1024 --iters 5000 &
    if ! is_sender; then
        eventually counted 'rx_dropped_(eager|header_queue)_full' && monitor fault clear || return
        eventually driver_counts_overflow || return
    fi
    wait $!
}

driver_counts_overflow() {
    local vector
    for vector in {0..9}; do
        monitor fault spurious-interrupt "$vector"
    done
    paste /tmp/ipathfs/driver_stats_names <(od -An -v -w8 -tu8 /tmp/ipathfs/driver_stats) |
        grep -E '^Egr(Buf|Hdr)Full\s+[1-9]'
}

# The driver resets the chip only while a diagnostic program has it open, and crashes unless it
# uses INTx. It leaves the port disabled (see docs/qib.md).
resets_the_chip() {
    echo 0 >$device/device/msi_bus && reload krcvqs=1 || return
    echo reset 3</dev/ipath_diag0 >$device/chip_reset && log_has 'Reinitialized unit 0' &&
        ibportstate --Direct 0 1 enable && port_is_active qib0
}

hardware_error_is_logged() {
    monitor fault hardware-error "$1" && eventually log_has "$2"
}

top_shows_the_stream() {
    monitor top --count 1 | grep -E '^ +0x[0-9a-f]{6} +remote '
}

registers_are_named() {
    monitor regs --where name=SendDmaLenGen | grep 0x0000000000040100
}

the_map_is_whole() {
    (($(field counters unknown_register_accesses) == 0))
}

port_is_disabled() {
    [[ $(field info physical_state) == Disabled ]]
}

reload() {
    modprobe --remove ib_qib && modprobe ib_qib "$@" && port_is_active qib0
}

every_context_received() {
    monitor info | awk '$1 ~ /^[0-9]+$/ { print; busy += $2 > 100 } END { exit busy != 4 }'
}

mkdir /tmp/ipathfs && mount -t ipathfs none /tmp/ipathfs
check "the driver sees the card's identity" identity_is_the_cards
check "the cable is described" cable_is_described
check "a PSM context opens and closes" open_psm_context
check "the registers are named" registers_are_named
check "the log is clean" log_is_clean

# The driver's dumps are long, and an emulated console is slow.
dmesg --console-level crit
start_stream
if is_sender; then
    check "traffic flows" traffic_flows
    check "our dump is the driver's" dumps_agree
    check "traffic recovers" traffic_flows
    check "a descriptor of the wrong generation" survives_flipping 0 '1 << 30' SDmaGenMismatchErr
    check "a descriptor out of bounds" survives_flipping 0 '7 << 24' SDmaOutOfBoundErr
    check "a packet without a first descriptor" survives_flipping 0 '1 << 12' SDma1stDescErr
    check "a descriptor with a bad offset" survives_flipping 0 '1 << 4' SDmaMissingDwErr
    check "a descriptor outside memory" survives_flipping 1 '1 << 8' SDmaMemReadErr
    check "recovery from out-of-bound" recovers_from out-of-bound SDmaOutOfBoundErr
    check "recovery from unexp-data" recovers_from unexp-data SDmaUnexpDataErr
    check "recovery from mem-read" recovers_from mem-read SDmaMemReadErr
    check "recovery from vl15" recovers_from vl15
    check "recovery from halt" recovers_from halt
    check "a hardware error is logged" hardware_error_is_logged pcie-poisoned "PciePoisonedTLP hardware error"
    check "traffic outlives it" traffic_flows
    check "top shows the stream" eventually top_shows_the_stream
    check "the stream has had no error completion" kill -0 "$stream"
fi
barrier
kill "$stream"
wait "$stream"
barrier
check "the counters are the driver's" eventually counters_agree
check "the receive buffers overflow" overflows
umount /tmp/ipathfs
check_bytes pair --only rc/segments

check "a frozen chip is given up" hardware_error_is_logged memory "Fatal Hardware Error"
check "its port is disabled" eventually port_is_disabled
dmesg --clear
if ! is_sender; then
    check "reload with four receive contexts" reload krcvqs=4 sdma_descq_cnt=16
else
    check "reload without SDMA" reload special_trigger=1
fi
barrier
# Not RC: without SDMA, the driver can crash on an acknowledgement (see docs/qib.md).
check "sends over eight queue pairs" pair ib_send_bw --CPU-freq --connection UC --size 64 --qp 8 --iters 100 --bidirectional
if ! is_sender; then
    check "each context received" every_context_received
fi
check_bytes pair --only uc/segments
check "the log is clean after the reload" log_is_clean
is_sender || check "the driver resets the chip" resets_the_chip
barrier
check_bytes pair --only uc/segments
check "every register that the driver uses is in the map" the_map_is_whole
conclude 'SDMA descriptor|DMA must stay within mapped'
