// Package exoscale tests the real binary on the simulated Exoscale, with namespaces
// as instances, loop devices as volumes, and real etcd.
package exoscale
