# shellcheck shell=bash
# What the configurations share.

# boot CARDS SOCKET... [QEMU ARGUMENT...]
#
# Starts QEMU with that many cards. The array `platform` may hold devices that precede them.
boot() {
    local count=$1 index path cards=()
    shift
    for ((index = 0; index < count; index++)); do
        if [[ ! -S ${1-} ]]; then
            echo "${0##*/}: give the socket of each card first ($count in all), then QEMU's arguments;" \
                "'${1-}' is not the socket of a running \`softhca serve\`" >&2
            exit 2
        fi
        # Only JSON can describe the socket, so its path is escaped as a JSON string.
        path=${1//\\/\\\\}
        path=${path//\"/\\\"}
        shift
        # Each card sits below a root port: ib_qib crashes on the root bus.
        cards+=(
            -device "pcie-root-port,id=hca-port$index,chassis=$((index + 1))"
            -device "{\"driver\":\"vfio-user-pci\",\"id\":\"hca$index\",\"bus\":\"hca-port$index\",
                      \"socket\":{\"type\":\"unix\",\"path\":\"$path\"}}"
        )
    done
    # The cards do DMA by mapping the guest's RAM, which must therefore be shared.
    # shellcheck disable=SC2154 # A configuration may set `platform`.
    exec "${QEMU:-qemu-system-x86_64}" \
        -machine q35,memory-backend=ram \
        -object "memory-backend-memfd,id=ram,size=${MEMORY:-2G},share=on" \
        "${platform[@]}" "${cards[@]}" "$@"
}
