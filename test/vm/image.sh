#!/bin/sh
# Makes a guest's kernel and root disk in the new directory $1, of the Debian in $2,
# the agent $3 and the kubelet $4.
set -eu
out=$1 root=$1/root
mkdir "$out"
cp -a "$2" "$root"
install -m 755 "$3" "$root/usr/local/bin/agent"
install -m 755 "$4" "$root/usr/local/bin/kubelet"
cd "$root"
mv boot/vmlinuz-* "$out/kernel"

echo guest >etc/hostname
echo '127.0.0.1 localhost guest' >etc/hosts
echo 0123456789abcdef0123456789abcdef >etc/machine-id
: >etc/resolv.conf
: >etc/fstab
rm -rf var/log/journal etc/systemd/system/*.wants etc/dpkg/dpkg.cfg.d/99mmdebstrap
mkdir -p etc/systemd/system/multi-user.target.wants etc/systemd/journald.conf.d etc/kubernetes/manifests etc/containerd

# The console is all that outlasts a power cut.
cat >etc/systemd/journald.conf.d/console.conf <<END
[Journal]
ForwardToConsole=yes
ReadKMsg=no
END

# Each of these costs seconds under emulation.
for unit in getty.target systemd-logind.service systemd-user-sessions.service systemd-update-utmp.service systemd-update-utmp-runlevel.service \
	systemd-random-seed.service systemd-sysusers.service systemd-journal-flush.service systemd-journal-catalog-update.service systemd-binfmt.service \
	systemd-modules-load.service systemd-sysctl.service systemd-tmpfiles-setup.service systemd-tmpfiles-setup-dev.service systemd-remount-fs.service \
	systemd-update-done.service ldconfig.service kmod-static-nodes.service modprobe@.service timers.target dev-hugepages.mount dev-mqueue.mount \
	sys-kernel-debug.mount sys-kernel-tracing.mount sys-kernel-config.mount sys-fs-fuse-connections.mount proc-sys-fs-binfmt_misc.automount; do
	ln -s /dev/null "etc/systemd/system/$unit"
done
find lib/systemd/system-generators -type f ! -name systemd-fstab-generator -delete

# Only the disks' coldplug matters. The agent loads the drivers.
mkdir etc/systemd/system/systemd-udev-trigger.service.d
cat >etc/systemd/system/systemd-udev-trigger.service.d/disks.conf <<END
[Service]
ExecStart=
ExecStart=udevadm trigger --action=add --subsystem-match=block
END

# It starts early, since fstab's disks need its drivers. ADDRESS comes from the kernel's command line. There is no route but to the bridge.
cat >etc/systemd/system/agent.service <<'END'
[Unit]
DefaultDependencies=no
Before=network-online.target
After=systemd-journald.socket
[Service]
ExecStartPre=sh -ec 'modprobe -a virtio_pci virtio_net virtio_blk virtio_scsi sd_mod; ip address add ${ADDRESS}/24 dev eth0; ip link set eth0 up'
ExecStart=/usr/local/bin/agent ${ADDRESS}:7000
TimeoutStartSec=infinity
END
ln -s ../agent.service etc/systemd/system/multi-user.target.wants/

cat >etc/containerd/config.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:latest"
END

# With no API server, the kubelet has nobody to ask who may call it.
cat >etc/kubernetes/kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
staticPodPath: /etc/kubernetes/manifests
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
imageGCHighThresholdPercent: 100
runtimeRequestTimeout: 15m
END
cat >etc/systemd/system/kubelet.service <<'END'
[Unit]
Requires=containerd.service
After=containerd.service
[Service]
ExecStart=/usr/local/bin/kubelet --config=/etc/kubernetes/kubelet.yaml --node-ip=${ADDRESS}
Restart=always
END

cd "$out"
mkfs.ext4 -q -b 4096 -E lazy_itable_init=0 -d root disk 4G
rm -rf root
