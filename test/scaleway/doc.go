// Package scaleway tests the real binary and real etcd on the simulated Scaleway,
// on the machines of package machines. It needs Linux and root.
package scaleway
