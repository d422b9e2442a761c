// Package kops tests the real binary as a replacement for kOps' etcd-manager: on
// the files that one wrote, with its flags, and in its pod. The tests need root.
package kops
