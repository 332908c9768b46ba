# shellcheck shell=bash
# SCSI over RDMA round a ring: each node is a target, and an initiator to the next node.
# shellcheck source=guest-tests/scripts/subnet-checks.sh
source /share/subnet-checks.sh

disk_size=$((2 << 20))
previous=$(((NODE + NODE_COUNT - 1) % NODE_COUNT))
target=/sys/kernel/config/target
# What the SCSI code says of any card without fast registration, and of the plainest of disks.
# shellcheck disable=SC2034 # For the script that sources this one.
srp_warnings='FR is not supported|unsafe global rkey|srp_add_one|No MR pool|MODE SENSE'

# Tells the other nodes the value $2, under the name $1.
publish() {
    echo "$2" >"/share/$1$NODE" && barrier
}

# Offers /tmp/disk to the previous node.
export_disk() {
    local gid guid store=$target/core/fileio_0/disk
    mkdir -p /etc/target
    modprobe --all ib_srpt target_core_file ib_srp sd_mod || return
    mountpoint --quiet /sys/kernel/config || mount -t configfs none /sys/kernel/config || return
    publish gid "$(tr -d : <"$sysfs/gids/0")"
    gid=$(<"/share/gid$NODE")
    guid=$(cut -c 17- "/share/gid$previous")
    local portal=$target/srpt/0x$gid/tpgt_1
    local grant=$portal/acls/0x0000000000000000$guid/lun_0
    truncate --size $disk_size /tmp/disk &&
        mkdir -p $store &&
        echo "fd_dev_name=/tmp/disk,fd_dev_size=$disk_size" >$store/control &&
        echo 1 >$store/enable &&
        mkdir -p "$portal/lun/lun_0" "$grant" &&
        ln -s $store "$portal/lun/lun_0/disk" &&
        ln -s "$portal/lun/lun_0" "$grant/disk" &&
        echo 1 >"$portal/enable" &&
        barrier
}

# Asks the subnet administrator for the targets, and each of those for its services.
discover() {
    ibsrpdm -c | grep "dgid=$(<"/share/gid$peer")" >/tmp/target
}

log_in() {
    local options
    options=$(</tmp/target)
    # On a qib, ib_srp cannot send a list of segments (docs/what-runs.md).
    [[ $MODEL != qib ]] || options+=,cmd_sg_entries=1
    echo "$options" >"/sys/class/infiniband_srp/srp-$DEVICE-1/add_target" &&
        eventually test -b /dev/sda
}

# New contents reach the next node's file, by small commands and then large ones.
writes_the_disk() {
    head -c $disk_size /dev/urandom >/tmp/contents
    dd if=/tmp/contents of=/dev/sda oflag=direct bs=4K count=8 &&
        dd if=/tmp/contents of=/dev/sda oflag=direct bs=1M skip=32768B seek=32768B &&
        publish sum "$(md5sum </tmp/contents)" &&
        md5sum </tmp/disk | diff - "/share/sum$previous"
}

reads_the_disk() {
    dd if=/dev/sda iflag=direct bs=1M | md5sum | diff - "/share/sum$NODE"
}

log_out() {
    barrier
    echo 1 | tee /sys/class/srp_remote_ports/*/delete && eventually fails test -b /dev/sda
}

check_srp() {
    check "SRP: export a disk" export_disk
    check "SRP: discover the target" eventually discover
    check "SRP: log in" log_in
    check "SRP: write" writes_the_disk
    check "SRP: read back" reads_the_disk
    check "SRP: log out" log_out
}
