// Package gorunner plays the part of /go-runner, with which kOps' pod starts:
// it runs a program, copies its output to a log file, and passes signals on.
package gorunner

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"
)

// Name is the program name under which our binary takes this part.
const Name = "go-runner"

// drainLimit bounds the wait for a grandchild that keeps the output open.
const drainLimit = 2 * time.Second

// Run runs the program named after the flags, and returns its exit status.
func Run(args []string, stdout, stderr io.Writer) int {
	flags := flag.NewFlagSet(Name, flag.ContinueOnError)
	flags.SetOutput(stderr)
	logFile := flags.String("log-file", "", "append the program's output to this file")
	alsoStdout := flags.Bool("also-stdout", false, "with --log-file, also write to standard output")
	redirect := flags.Bool("redirect-stderr", true, "treat the program's standard error like its output")
	if err := flags.Parse(args); errors.Is(err, flag.ErrHelp) {
		return 0
	} else if err != nil {
		return 2
	}
	if flags.NArg() == 0 {
		fmt.Fprintln(stderr, Name+": no program to run: name it after the flags")
		return 2
	}

	out := tee{stdout}
	if *logFile != "" {
		f, err := os.OpenFile(*logFile, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
		if err != nil {
			fmt.Fprintf(stderr, "%s: --log-file: %v\n", Name, err)
			return 1
		}
		defer f.Close()
		out = tee{f}
		if *alsoStdout {
			out = tee{f, stdout}
		}
	}
	cmd := exec.Command(flags.Arg(0), flags.Args()[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = os.Stdin, &out, stderr, drainLimit
	if *redirect {
		cmd.Stderr = cmd.Stdout
	}
	status, err := supervise(cmd)
	if err != nil {
		fmt.Fprintf(stderr, "%s: %v\n", Name, err)
	}
	return status
}

func supervise(cmd *exec.Cmd) (int, error) {
	signals := make(chan os.Signal, 8)
	// Catching SIGPIPE keeps a closed standard output from ending this process.
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGPIPE)
	defer signal.Stop(signals)
	if err := cmd.Start(); err != nil {
		return 1, err
	}
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	for {
		select {
		case s := <-signals:
			if s != syscall.SIGPIPE {
				_ = cmd.Process.Signal(s) // It fails only if the program has ended.
			}
		case err := <-ended:
			if cmd.ProcessState == nil {
				return 1, err
			}
			if status, ok := cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
				return 128 + int(status.Signal()), nil
			}
			return cmd.ProcessState.ExitCode(), nil
		}
	}
}

// tee never fails: a full log disk must not close the pipe, which would kill
// the daemon and etcd with it.
type tee []io.Writer

func (t *tee) Write(p []byte) (int, error) {
	for _, w := range *t {
		_, _ = w.Write(p)
	}
	return len(p), nil
}
