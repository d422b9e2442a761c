//go:build !linux

package s3server

import "os/exec"

func dieWithParent(*exec.Cmd) {}
