// Package kubeadm takes over a control plane that the real kubeadm laid out, and hands it
// back. It needs Linux, root, kubeadm and kube-apiserver.
package kubeadm
