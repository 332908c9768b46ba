#!/bin/bash
# Soft-RoCE with its largest packets, which only jumbo frames can carry.
set -eu
ibv_devinfo | grep -o 'active_mtu.*' | tr -s '\t' ' '
pair ibv_rc_pingpong -g "$GID_INDEX" -m 4096 -s 16384 -n 10
