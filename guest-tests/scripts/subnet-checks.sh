# shellcheck shell=bash
# What the scripts that test the subnet share, on top of checks.sh.
# shellcheck source=guest-tests/scripts/checks.sh
source /share/checks.sh

# The nodes on which `pair` runs its two ends.
server=0
client=1
sysfs=/sys/class/infiniband/$DEVICE/ports/1
peer=$(((NODE + 1) % NODE_COUNT))
peer_ib=node$peer-ib

# Runs a command on node $1 alone, while the others wait.
on() {
    local status=0
    ((NODE != $1)) || "${@:2}" || status=$?
    barrier
    return $status
}

# Runs a command, which must succeed and print a line that matches the pattern $1.
prints() {
    local text status=0
    text=$("${@:2}" 2>&1) || status=$?
    echo "$text"
    ((status == 0)) && grep -qE -- "$1" <<<"$text"
}

fails() {
    ! "$@"
}

# Whether the file $1 holds $2.
holds() {
    [[ $(<"$1") == "$2" ]]
}

# Sets `lid` to this node's LID and `peer_lid` to the next node's.
exchange_lids() {
    lid=$(($(<"$sysfs/lid")))
    barrier
    echo $lid >"/share/lid$NODE"
    barrier
    # shellcheck disable=SC2034 # For the scripts that source this one.
    peer_lid=$(<"/share/lid$peer")
}

# Pings until an answer comes, and then loses none of a burst. Ping compares the payloads.
# Without a deadline it would give its last request only twice the slowest round trip. With one it
# sends on until it has 20 answers, which must be to the first 20 requests.
pings() {
    local answers
    eventually ping -q -c 1 -W 1 "$@" && answers=$(ping -n -c 20 -A -w 60 -p 5aa5 "$@") || return
    echo "$answers"
    [[ $answers != *@(wrong data|DUP|truncated)* ]] &&
        (($(grep -cE 'bytes from .* icmp_seq=(1?[0-9]|20) ' <<<"$answers") == 20))
}

# Runs the command line $1 as the server and, once that listens, $2 as its client.
sides() {
    pair timeout 120 bash -c "if ((NODE == $server)); then exec $1; else exec $2; fi"
}

rpings() {
    sides "rping -s -V -C 20 -S 20000" "rping -c -V -C 20 -S 20000 -a node$server-ib"
}

has_lines() {
    (($(wc -l <"$1") > $2))
}

# Has the test kill the process that holds the switch, during an rping that must not notice.
switch_dies() {
    local lines
    ((NODE != server)) || { rping -s -V -v -S 100 -p 7200 >/tmp/rping & }
    on $server eventually prints LISTEN rdma resource show cm_id || return
    ((NODE != client)) || { rping -c -V -v -S 100 -p 7200 -a node$server-ib >/tmp/rping & }
    eventually has_lines /tmp/rping 0 || return
    barrier
    echo >>/share/kill
    eventually test -e /share/killed || return
    lines=$(wc -l </tmp/rping)
    eventually has_lines /tmp/rping $((lines + 200)) || return
    barrier
    pkill rping
    holds "$sysfs/counters/link_downed" 0
}

# What needs the switch works again: multicast, the administrator, and so new connections.
check_healing() {
    check "a connection outlives the switch" switch_dies
    check "the subnet has two cards left" eventually prints '^2$' bash -c 'ibhosts | wc -l'
    ip neighbour flush dev ib0
    barrier
    check "ping under the new switch" pings "$peer_ib"
    check "rping under the new switch" rpings
}

# Ends a script whose cards the test serves. Their monitors are out of reach, but they are --strict.
conclude_attached() {
    barrier
    echo "all checks passed"
}

# One side sends to a multicast group, and the other must get every datagram.
multicasts() {
    # A qib receiver needs four spare bytes behind a datagram with immediate data (docs/qib.md).
    local options=(-m 239.1.2.3 -b "node$NODE-ib" -C 10 -S 504)
    if ((NODE == client)); then
        # Each side pauses for 3 s after joining, and the receiver must join first.
        sleep 1
        options+=(-s -S 500)
    fi
    prints 'data transfers complete' timeout 60 stdbuf -oL mckey "${options[@]}"
}
