// Package pod runs the binary as kOps' static pod does: under /go-runner, in a mount
// namespace that holds no other program, with the host's root at /rootfs.
package pod

import (
	"fmt"

	"etcd-manager/test/fakecloud"
)

// Pod names what is mounted into the container, by the host's paths.
type Pod struct {
	// Root is an empty directory, on which the container's root is built.
	Root string
	// Host is the /proc directory of a process in the mount namespace that plays the
	// host. The container sees it as PID 1, and mounts volumes there.
	Host string
	// Releases appears as /opt, and Log as /var/log/etcd.log.
	Binary, PKI, Releases, Log string
	// Resolver is the content of /etc/resolv.conf.
	Resolver string
}

const script = `
set -eu
root=$1 host=$2 binary=$3 pki=$4 releases=$5 log=$6 resolver=$7
shift 7
mount -t tmpfs image "$root"
cd "$root"
mkdir -p rootfs proc dev sys tmp ko-app var/log etc/kubernetes/pki/etcd-manager
place() { mkdir -p "$(dirname "$2")" && touch "$2" && mount --bind "$1" "$2"; }
place "$binary" go-runner
place "$binary" ko-app/etcd-manager
place /etc/hosts etc/hosts
touch "$log"
place "$log" var/log/etcd.log
for release in "$releases"/*; do place "$release/etcd" "opt/${release##*/}/etcd"; done
printf %s "$resolver" >etc/resolv.conf
mount --bind "$pki" etc/kubernetes/pki/etcd-manager
mount --rbind /dev dev
mount --rbind /sys sys
mount -t proc proc proc
mount --bind "$host" /proc/1
pivot_root . rootfs
cd /
exec "$@"
`

// Command is the command line, for the host, of a pod whose daemon has these
// arguments. Its process becomes go-runner.
func (p Pod) Command(args ...string) []string {
	return p.Run(append([]string{"/go-runner", "--log-file=/var/log/etcd.log", "--also-stdout", "/ko-app/etcd-manager"}, args...)...)
}

// Run is Command for the whole command line of a manifest.
func (p Pod) Run(args ...string) []string {
	return append([]string{"unshare", "--mount", "--propagation=private", "sh", "-c", script, "pod", p.Root, p.Host, p.Binary, p.PKI, p.Releases, p.Log, p.Resolver}, args...)
}

// Ports are those that kOps gives one etcd cluster.
type Ports struct{ Client, Peer, Manager, Quarantine int }

// PortsOf knows the roles main, events and cilium.
func PortsOf(role string) Ports {
	return map[string]Ports{"main": {4001, 2380, 3996, 3994}, "events": {4002, 2381, 3997, 3995}, "cilium": {4003, 2382, 3991, 3992}}[role]
}

// Args are the daemon's arguments for a seat, as kOps writes them.
func Args(cloud fakecloud.Adapter, seat fakecloud.Seat, store string) []string {
	ports, layout := PortsOf(seat.Role), cloud.Kops(seat)
	args := []string{
		"--backup-store=" + store,
		fmt.Sprintf("--client-urls=https://__name__:%d", ports.Client),
		"--cluster-name=" + fakecloud.ClusterName(seat.Role),
		"--containerized=true",
		"--dns-suffix=.internal." + seat.Cluster,
		fmt.Sprintf("--grpc-port=%d", ports.Manager),
		fmt.Sprintf("--peer-urls=https://__name__:%d", ports.Peer),
		fmt.Sprintf("--quarantine-client-urls=https://__name__:%d", ports.Quarantine),
		"--v=6",
		"--volume-name-tag=" + layout.NameTag,
		"--volume-provider=" + cloud.Provider(),
	}
	for _, tag := range layout.VolumeTags {
		args = append(args, "--volume-tag="+tag)
	}
	return args
}
