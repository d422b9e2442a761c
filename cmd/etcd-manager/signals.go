package main

import (
	"bytes"
	"context"
	"os"
	"os/signal"
	"runtime/pprof"
	"syscall"

	"k8s.io/klog/v2"
)

// surviveSignals leaves SIGTERM and SIGINT as the only ways to ask the daemon to stop, since
// any other end takes etcd along with no handover. Commands do not call it, and so end with
// their terminal or their pipe.
func surviveSignals(ctx context.Context) {
	// Children inherit what is ignored. So a signal to the whole process group or unit also
	// spares etcd, and an e2fsck or a restore that is under way.
	signal.Ignore(syscall.SIGHUP, syscall.SIGPIPE, syscall.SIGUSR1, syscall.SIGUSR2)

	quit := make(chan os.Signal, 1)
	signal.Notify(quit, syscall.SIGQUIT)
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-quit:
				var stacks bytes.Buffer
				_ = pprof.Lookup("goroutine").WriteTo(&stacks, 1) // A Buffer cannot fail.
				klog.FromContext(ctx).Info("Got SIGQUIT, and carrying on; SIGTERM stops the daemon", "goroutines", stacks.String())
			}
		}
	}()
}
