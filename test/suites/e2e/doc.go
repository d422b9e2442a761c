// Package e2e runs a real kube-apiserver on the daemon, as kOps deploys both on
// Scaleway. It needs root, kube-apiserver and minio; run.sh provides the programs.
package e2e
