#!/run/lab/busybox sh
# shellcheck shell=dash
# `reboot` and `poweroff`, for a guest with no service manager.
/run/lab/busybox sync
# Let what the script has printed leave the guest.
/run/lab/busybox sleep 0.5
exec /run/lab/busybox "${0##*/}" -f
