package locate

import (
	"os"
	"path/filepath"
	"slices"

	"etcd-manager/internal/socket"
)

// imageProgram is where the image has this program.
const imageProgram = "/ko-app/etcd-manager"

// container is what runs in the container in which a command was started, as by
// kubectl exec. It is zero outside the image, and if that cannot be told.
type container struct {
	stateDir string
	clusters []string
}

func ownContainer() container {
	if !sameFile("/proc/self/exe", imageProgram) {
		return container{}
	}
	return findContainer("/proc")
}

// findContainer goes by the locks that processes with our mounts hold. kOps' pods share
// the host's processes and its state directory, so neither of those tells them apart.
func findContainer(proc string) (c container) {
	// Processes come and go, and what cannot be read is not found.
	processes, _ := filepath.Glob(filepath.Join(proc, "[0-9]*"))
	for _, p := range processes {
		if !sameFile(p+"/ns/mnt", proc+"/self/ns/mnt") {
			continue
		}
		descriptors, _ := filepath.Glob(p + "/fd/*")
		for _, descriptor := range descriptors {
			path, _ := os.Readlink(descriptor)
			dir, cluster, ok := socket.ParseLock(path)
			if !ok || !sameFile(path, descriptor) {
				continue
			}
			if c.stateDir != "" && c.stateDir != dir {
				return container{}
			}
			c.stateDir, c.clusters = dir, append(c.clusters, cluster)
		}
	}
	c.clusters = slices.Compact(slices.Sorted(slices.Values(c.clusters)))
	return c
}

// Meant are the clusters among which a command with no --cluster-name has to choose.
func (n *Node) Meant() []string {
	// A daemon that is just starting may not yet hold the locks of all in its file.
	if len(n.own.clusters) > 0 && len(n.file.Clusters) < 2 && sameFile(n.own.stateDir, n.StateDir) {
		return n.own.clusters
	}
	return n.Clusters()
}
