#!/bin/bash
# Holds verbs-check itself against Soft-RoCE, a transport that owes nothing to ours.
# shellcheck source=guest-tests/scripts/checks.sh
source /share/checks.sh

# Spoils byte $2 on node $1 alone. Both ends must fail, and the requester must say $3.
catches_sabotage() {
    local sabotage=()
    ((NODE != $1)) || sabotage=(--sabotage "$2")
    ! pair /share/verbs-check --gid-index "$GID_INDEX" --only rc/large/write \
        "${sabotage[@]}" || return
    ((NODE == 0)) || grep -qE "^FAILED rc/large/write: $3" $output
}

check_bytes pair
check "a wrong payload byte is caught" \
    catches_sabotage 0 500000 'at the Responder: byte 500000 .*: in the buffer'
check "a wrong guard byte is caught" \
    catches_sabotage 1 3 'at the Requester: byte 3 .*: a guard byte'
conclude
