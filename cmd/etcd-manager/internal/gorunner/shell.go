package gorunner

import (
	"errors"
	"fmt"
	"io"
	"regexp"

	"github.com/kballard/go-shellquote"
)

// ShellName is the program name under which our binary stands in for /bin/sh.
const ShellName = "sh"

// RunShell runs the one script with which older releases of kOps start the pod. That
// does with mkfifo and tee what go-runner does, so the image needs no shell.
func RunShell(args []string, stdout, stderr io.Writer) int {
	translated, err := translate(args)
	if err != nil {
		fmt.Fprintf(stderr, "%s: %v\n", ShellName, err)
		return 2
	}
	return Run(translated, stdout, stderr)
}

// translate gives go-runner's arguments for those of the shell. It refuses whatever
// a real shell would expand or would run besides.
func translate(args []string) ([]string, error) {
	const plain = "[^$`;|&<>()\n]+"
	script := regexp.MustCompile(`^\s*mkfifo /tmp/pipe\s*;\s*\(\s*tee -a (/[\w./-]+) < /tmp/pipe &\s*\)\s*;\s*exec (` + plain + `) > /tmp/pipe 2>&1\s*$`)
	var parts []string
	if len(args) == 2 && args[0] == "-c" {
		parts = script.FindStringSubmatch(args[1])
	}
	if parts == nil {
		return nil, errors.New("this image has no shell, and runs only the script with which kOps starts etcd-manager: name the program itself, as in `kubectl exec POD -- etcd-manager status`")
	}
	command, err := shellquote.Split(parts[2])
	if err != nil {
		return nil, fmt.Errorf("the script's command cannot be read: %w", err)
	}
	return append([]string{"--log-file=" + parts[1], "--also-stdout", "--"}, command...), nil
}
