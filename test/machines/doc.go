// Package machines runs the real binary on machines that are made of network and
// mount namespaces, with loop devices as volumes. It needs Linux and root.
//
// Network, Machine and Disk are the hardware. A Fleet runs the daemons of a main
// and an events cluster on it, and knows no cloud. Cloud joins a Fleet to the fake
// cloud, behind any adapter, and Exoscale adds that cloud's pools.
//
// The test's own namespaces get no interface, address, route or mount, so tests
// can run side by side and no packet can leave. Processes, namespaces, loop devices
// and disks all hang on the test process, and go with it even if it is killed.
//
// Machines share the host's PID namespace and, but for /etc/hosts and what they
// mount themselves, its files.
package machines
