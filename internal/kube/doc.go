// Package kube reads Kubernetes' objects as kube-apiserver stores them in etcd. It
// turns keys into names and back, opens values that are encrypted at rest, and
// decodes them into metadata or whole objects. It does no I/O.
package kube
