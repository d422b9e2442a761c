package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"etcd-manager/internal/model"
)

const (
	// standardStream stands for standard input or output, where a file is named.
	standardStream = "-"
	maxSnapshot    = model.MaxQuota
)

// stdinCopy keeps standard input in a private file, for readers that seek or read twice.
type stdinCopy struct {
	dir, user string
}

// file is the path as it is, or for "-" the copy. The user is the flag or argument that names it.
func (s *stdinCopy) file(cmd *cobra.Command, user, path string, limit int64) (_ string, err error) {
	f, isFile := cmd.InOrStdin().(*os.File)
	switch {
	case path != standardStream:
		return path, nil
	case s.user == user:
		return s.path(), nil
	case s.user != "":
		return "", usageError(fmt.Errorf("%s and %s cannot both be standard input: name a file for one", s.user, user))
	case isFile && term.IsTerminal(int(f.Fd())):
		return "", usageError(fmt.Errorf("%s is standard input, which is a terminal: pipe it in, or name a file", user))
	}
	if s.dir, err = os.MkdirTemp("", "etcd-manager-"); err != nil {
		return "", fmt.Errorf("%w: set TMPDIR to a directory with room for standard input", err)
	}
	s.user = user
	copied := make(chan error, 1)
	go func(path string) { copied <- copyAtMost(path, cmd.InOrStdin(), limit) }(s.path()) // A read cannot be cancelled, but Ctrl-C must work.
	select {
	case err = <-copied:
	case <-cmd.Context().Done():
		err = cmd.Context().Err()
	}
	if err != nil {
		return "", fmt.Errorf("reading %s from standard input: %w", user, err)
	}
	return s.path(), nil
}

func (s *stdinCopy) path() string { return filepath.Join(s.dir, "stdin") }

// unmask calls the copy what it is to the user.
func (s *stdinCopy) unmask(message string) string {
	if s.dir == "" {
		return message
	}
	return strings.ReplaceAll(message, s.path(), "standard input")
}

func (s *stdinCopy) remove() error { return os.RemoveAll(s.dir) }

// checkBinaryOutput refuses "-" where standard output is a terminal, or is taken by --json.
func checkBinaryOutput(cmd *cobra.Command, file, what string) error {
	switch asJSON := cmd.Flag("json"); {
	case file != standardStream:
	case asJSON != nil && asJSON.Value.String() == "true":
		return usageError(fmt.Errorf("%s and the result cannot share standard output: name a file, or leave --json and --output out", what))
	case isTerminal(cmd.OutOrStdout()):
		return usageError(fmt.Errorf("%s is binary: name a file, or redirect the output", what))
	}
	return nil
}

func copyAtMost(path string, r io.Reader, limit int64) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	n, err := io.Copy(f, io.LimitReader(r, limit+1))
	switch {
	case err != nil:
	case n == 0:
		err = errors.New("it is empty: check the command before the pipe")
	case n > limit:
		err = fmt.Errorf("it has over %d bytes", limit)
	}
	return errors.Join(err, f.Close())
}
