// Command etcd-manager runs etcd for a Kubernetes control plane. The one binary
// is also etcd itself, etcd-manager-ctl and the starters of kOps' pod, by the name it is run under.
package main

import (
	"context"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"k8s.io/klog/v2"

	"etcd-manager/backup/restore"
	"etcd-manager/cmd/etcd-manager/internal/gorunner"
	"etcd-manager/internal/etcd"
)

func main() {
	switch {
	case etcd.IsBuiltIn(os.Args):
		etcd.RunBuiltIn()
	case restore.IsChild(os.Args):
		restore.RunChild()
	default:
		os.Exit(dispatch(filepath.Base(os.Args[0]), os.Args[1:]))
	}
}

func dispatch(program string, args []string) int {
	switch program {
	case gorunner.Name:
		return gorunner.Run(args, os.Stdout, os.Stderr)
	case gorunner.ShellName:
		return gorunner.RunShell(args, os.Stdout, os.Stderr)
	}
	trustPublicRoots()
	// Later signals are caught too: a terminal and a parent may each send one,
	// and neither may cut the handover of leadership short.
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	defer stop()
	defer klog.Flush()
	if program == ctlName {
		return runCtl(ctx, args, os.Stdout, os.Stderr)
	}
	return execute(ctx, args, os.Stdin, os.Stdout, os.Stderr)
}
