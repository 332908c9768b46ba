#!/run/lab/busybox sh
# shellcheck shell=dash
# `barrier`, `hotplug` and `monitor`: asks the lab, on the port that has this command's name.
#
# The request is "TAG WORDS". Each line of the answer is "TAG out TEXT", "TAG err TEXT" or, at its
# end, "TAG exit STATUS". The tag tells it from the answer to a command that was interrupted.
name=${0##*/}
case "$*" in *'
'*)
    echo "$name: an argument holds a line break" >&2
    exit 2
    ;;
esac

exec 8>"/run/lab/$name.lock"
flock 8
exec 9<>"/run/lab/port/$name"
read -r tag </proc/sys/kernel/random/uuid
printf '%s %s\n' "$tag" "$*" >&9
# shellcheck disable=SC2016 # These are awk's variables.
exec /run/lab/busybox awk -v tag="$tag" '
    $1 != tag { next }
    $2 == "exit" { exit $3 }
    $2 == "out" { print substr($0, length(tag) + 6) }
    $2 == "err" { print substr($0, length(tag) + 6) > "/dev/stderr" }
' <&9
