#!/lab/busybox sh
# shellcheck shell=dash
# The initramfs: mounts the root file system and hands over to the script /lab/init.
set -e

/lab/busybox mkdir -p /proc /dev /disk /applets
/lab/busybox mount -t proc proc /proc
/lab/busybox --install -s /applets
export PATH=/applets
mount -t devtmpfs dev /dev
for module in /modules/*; do
    [ ! -e "$module" ] || insmod "$module"
done

if ! mount -t ext4 -o noatime,noinit_itable /dev/vda /disk; then
    echo "cannot mount the root file system: the kernel needs virtio_pci, virtio_blk and ext4," \
        "built in or in lib/modules/$(uname -r) in a folder above its image"
    exit 1
fi
cd /disk
mkdir -p proc sys dev run tmp
mount -t proc proc proc
mount -t sysfs sys sys
mount -t tmpfs -o mode=755 run run
mount -o move /dev dev
mkdir -p dev/pts dev/shm run/lock
mount -t devpts -o gid=5,mode=620 pts dev/pts
mount -t tmpfs shm dev/shm
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin
ln -s fd/1 dev/stdout
ln -s fd/2 dev/stderr
cp -a /lab run/lab

export PATH=/run/lab/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
export HOME=/root USER=root LANG=C.UTF-8
if /lab/busybox grep -qs modules sys/bus/virtio/devices/*/mount_tag; then
    modules=/lib/modules/$(/lab/busybox uname -r)
    /lab/busybox chroot . /run/lab/busybox mkdir -p "$modules"
    /lab/busybox chroot . /run/lab/busybox mount -t 9p -o ro,cache=loose,msize=512000 modules "$modules"
fi
exec /lab/busybox switch_root . /bin/bash /run/lab/init
