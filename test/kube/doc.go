// Package kube runs real Kubernetes control planes. A Cluster is on the simulated Scaleway:
// on each machine, kOps' pods for the main and events clusters, and a kube-apiserver.
// A Plane is kube-apiserver and kube-controller-manager on loopback, against any etcd.
package kube
