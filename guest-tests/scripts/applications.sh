#!/bin/bash
# MPI, UCX, libfabric, qperf and SRP on mthca,mthca,qib,qib, whose neighbours make every pairing.
# shellcheck source=guest-tests/scripts/srp.sh
source /share/srp.sh

# The default of 1024 peers asks for a larger CQ than either card has (docs/what-runs.md).
export FI_UNIVERSE_SIZE=2
# Without TCP, UCX has only verbs between the nodes.
export UCX_TLS=rc,self
# These only save the time that it takes to load the libraries for GPUs.
export UCX_MODULES=ib HWLOC_PLUGINS_PATH=/none

# Like `sides`, but the server is node $first and the client the next.
meet() {
    NODE=$((NODE >= first ? NODE - first : NODE_COUNT)) sides "$@"
}

# Runs a tool that becomes a client when it is given the server's name.
meet_alike() {
    meet "$*" "$* node$first"
}

# The bytes that the card says it has sent.
card_bytes() {
    echo $(($(<"$sysfs/counters/port_xmit_data") * 4))
}

# The bytes that have left as IP, by Ethernet or IPoIB.
ip_bytes() {
    echo $(($(</sys/class/net/eth0/statistics/tx_bytes) + $(</sys/class/net/ib0/statistics/tx_bytes)))
}

# Runs a command, during which the client's card must send $1 bytes, and IP far fewer.
carries() {
    ((NODE == first + 1)) || { "${@:2}"; return; }
    local card ip
    card=$(card_bytes) ip=$(ip_bytes)
    "${@:2}" || return
    card=$(($(card_bytes) - card)) ip=$(($(ip_bytes) - ip))
    echo "of $1 bytes, the card sent $card and IP $ip"
    ((card >= $1 && ip < $1 / 10))
}

# Each of the tests must report a figure above zero. Those named ver_ check the atomics' results.
qperfs() {
    meet qperf "qperf node$first --time 1 --timeout 60 --msg_size 1024 $* quit >/tmp/qperf" || return
    ((NODE != first + 1)) || { cat /tmp/qperf && (($(grep -cE '= +[0-9.]*[1-9]' /tmp/qperf) == $#)); }
}

# Debian's ucx_perftest takes itself for a rank of an MPI job unless its input is a terminal.
ucx_streams() {
    carries 2000000 meet_alike "ucx_perftest -t tag_bw -s 100000 -n 20 -w 0 </dev/ptmx"
}

# Both sides check the data.
fabric_pingpongs() {
    carries $((10 * $2)) meet_alike "fi_pingpong -p verbs -e $1 -S $2 -I 10 -c"
}

# The guests have no SSH server, so mpirun's command for the other node goes through /share.
# Its daemon there looks for this program too.
cat >/tmp/rsh <<'END'
#!/bin/bash
echo "${*:2}" >"$LAUNCH.new" && mv "$LAUNCH.new" "$LAUNCH"
END
chmod +x /tmp/rsh

# NetPIPE sends 36 sizes up to 768 KiB there and back three times, and both ranks check every word.
netpipes() {
    export LAUNCH=/share/launch$((++jobs))
    if ((NODE == first)); then
        prints '786433 bytes .* Integrity check passed' timeout 300 mpirun --allow-run-as-root \
            --leave-session-attached --prtemca plm_ssh_agent /tmp/rsh \
            --host "node$first,node$((first + 1))" "$@" \
            NPopenmpi -i -n 3 -u 1048576 -o /tmp/netpipe || return
    elif ((NODE == first + 1)); then
        eventually test -e "$LAUNCH" && bash "$LAUNCH" || return
    fi
    barrier
}

mpi_over_ucx() {
    carries 7000000 netpipes --mca pml ucx --mca pml_ucx_devices any
}

mpi_over_libfabric() {
    carries 7000000 netpipes --mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include verbs
}

# The refusal comes as soon as the address leads to the card, so no target is needed.
nvme_is_refused() {
    local address
    read -r address _ < <(getent hosts "$peer_ib")
    modprobe nvme-rdma || return
    fails tee /dev/nvme-fabrics <<<"transport=rdma,traddr=$address,nqn=nqn.2014-08.org.nvmexpress.discovery" &&
        prints "$DEVICE: Memory registrations not supported" dmesg
}

check_srp

read -ra kinds <<<"$MODELS"
for first in 0 1 2; do
    cards="${kinds[first]} and ${kinds[first + 1]}"
    check "$cards: qperf" qperfs rc_bi_bw uc_lat ud_lat rc_rdma_read_bw ver_rc_fetch_add
    check "$cards: fi_pingpong msg" fabric_pingpongs msg 65536
    check "$cards: fi_pingpong rdm" fabric_pingpongs rdm 1048576
    check "$cards: ucx_perftest rc" ucx_streams
    check "$cards: Open MPI over UCX" mpi_over_ucx
done

first=1
check "mthca and qib: fi_pingpong dgram" fabric_pingpongs dgram 1024
# Datagrams must fit the smaller MTU, which is mthca's.
UCX_TLS=ud UCX_UD_VERBS_SEG_SIZE=2048 check "mthca and qib: ucx_perftest ud" ucx_streams
check "mthca and qib: Open MPI over libfabric" mpi_over_libfabric

check "the kernel's log is clean" log_is_clean "$srp_warnings"
barrier
check "NVMe-oF refuses the card" nvme_is_refused
conclude
