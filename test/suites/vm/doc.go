// Package vm runs the packages under systemd, and the image under a kubelet, on emulated
// machines. It is too slow for CI, and runs only under `make vm-test`.
package vm
