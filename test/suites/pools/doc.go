// Package pools tests what only Exoscale has, its pools and the pool commands, with
// namespaces as instances, loop devices as volumes, and real etcd.
package pools
