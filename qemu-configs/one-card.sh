#!/bin/bash
# A machine with one card, of either model.
#
#     one-card.sh SOCKET [QEMU ARGUMENT...]
source "$(dirname "$0")/common.sh"
boot 1 "$@"
