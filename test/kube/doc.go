// Package kube makes a Kubernetes control plane on the simulated Scaleway: on each
// machine, kOps' pods for the main and events clusters, and a real kube-apiserver.
package kube
