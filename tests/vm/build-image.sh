#!/usr/bin/env bash
# Build a small Debian machine for the VM tests from this host's own release and mirror, and print
# the folder that holds it: disk.img, vmlinuz and initrd. It is rebuilt only when this folder's
# sources change. Needs root, mmdebstrap, cpio and e2fsprogs.
set -euo pipefail
here=$(dirname "$(readlink -f "$0")")
suite=$(. /etc/os-release && echo "$VERSION_CODENAME")
version=$(cat "$here/build-image.sh" "$here/agent.py" | sha256sum | cut -c1-12)
image=${XDG_CACHE_HOME:-$HOME/.cache}/gpud-vm/$suite-$version
mkdir -p "$image"
# A second caller waits here until the first has finished.
exec 9>"$image/lock"
flock 9
if [ -e "$image/disk.img" ]; then
  echo "$image"
  exit
fi

work=$(mktemp -d)
chmod 755 "$work" # apt downloads as the user _apt.
trap 'rm -rf --one-file-system "$work"' EXIT
root=$work/root
exec 3>&1 1>&2

# shellcheck disable=SC2016
mirror=$(apt-get indextargets --format '$(REPO_URI)' "Codename: $suite" "Origin: Debian" | sed -n 1p)
# The new system's apt must reach the mirror in the same way as the host's.
apt-config dump Acquire >"$work/apt.conf"
mmdebstrap --quiet --mode=root --variant=minbase --aptopt="$work/apt.conf" \
  --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/locale/*' \
  --include=systemd,systemd-sysv,dbus,udev,kmod,procps,python3,busybox-static,libpam-systemd \
  --include=needrestart,podman,crun,uidmap,dbus-user-session,openssh-server \
  "$suite" "$root" "deb $mirror $suite main"
cp /etc/hosts "$root/etc/"

# The cloud kernel has few drivers, so it unpacks and boots sooner.
kernel_package=$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends: linux-image/ {print $2; exit}')
(cd "$work" && apt-get download "$kernel_package" && dpkg-deb -x ./*.deb kernel)
release=${kernel_package#linux-image-}
cp "$work/kernel/boot/vmlinuz-$release" "$image/vmlinuz"
mv "$(find "$work/kernel" -type d -path "*/lib/modules" -print -quit)" "$root/usr/lib/"
chroot "$root" depmod "$release"

# The initrd only loads the drivers for the disk and mounts it.
mkdir -p "$work/initrd"/{dev,root}
cp "$root/bin/busybox" "$work/initrd/"
{
  echo '#!/busybox sh'
  echo '/busybox mount -t devtmpfs dev /dev'
  chroot "$root" modprobe -S "$release" --show-depends -a virtio_pci virtio_blk crc32c_generic ext4 |
    awk '$1 == "insmod" && !seen[$2]++ {print $2}' | while read -r module; do
    cp "$root$module" "$work/initrd/"
    echo "/busybox insmod /$(basename "$module")"
  done
  echo 'until /busybox mount -t ext4 /dev/vda /root; do /busybox sleep 0.2; done'
  echo 'exec /busybox switch_root /root /sbin/init'
} >"$work/initrd/init"
chmod +x "$work/initrd/init"
(cd "$work/initrd" && find . | cpio --quiet -o -H newc) >"$image/initrd"
rm -r "$root/usr/lib/modules"

echo box >"$root/etc/hostname"
install "$here/agent.py" "$root/usr/local/sbin/agent"
cat >"$root/etc/systemd/system/agent.service" <<'UNIT'
[Service]
ExecStart=/usr/local/sbin/agent
[Install]
WantedBy=multi-user.target
UNIT
chroot "$root" systemctl enable agent.service
# Only the test of logins starts sshd, so no boot waits for it.
chroot "$root" systemctl disable ssh.service
chroot "$root" systemctl mask getty.target serial-getty@ttyS0.service systemd-udev-trigger.service

mke2fs -q -t ext4 -d "$root" "$image/disk.partial" 3G
mv "$image/disk.partial" "$image/disk.img"
echo "$image" >&3
