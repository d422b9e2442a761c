// Package clouds runs one set of scenarios on every cloud: the real binary and real
// etcd, on the machines of package machines, behind each adapter of the fake cloud.
// What is particular to one cloud is in a file of its name. It needs Linux and root.
package clouds
