#!/bin/bash
# A machine with two cards, so that one guest holds both ends of a connection.
#
#     two-cards.sh SOCKET SOCKET [QEMU ARGUMENT...]
source "$(dirname "$0")/common.sh"
boot 2 "$@"
