package main

import (
	"errors"
	"fmt"
	"io"

	"etcd-manager/internal/text"
)

// The exit codes.
const (
	exitOK       = 0
	exitError    = 1
	exitUsage    = 2
	exitDegraded = 3
	exitDown     = 4
)

// codedError carries an exit code. With no cause, the command has said it all.
type codedError struct {
	code  int
	cause error
}

func (e *codedError) Error() string {
	if e.cause == nil {
		return fmt.Sprintf("exit code %d", e.code)
	}
	return e.cause.Error()
}

func (e *codedError) Unwrap() error { return e.cause }

// usageError marks a mistake in what was typed or configured. Nil stays nil.
func usageError(err error) error {
	if err == nil {
		return nil
	}
	return &codedError{exitUsage, err}
}

// report prints a command's error, and returns its exit code.
func (g *globals) report(stderr io.Writer, err error) int {
	if err == nil {
		return exitOK
	}
	coded := &codedError{exitError, err}
	errors.As(err, &coded)
	if coded.cause != nil {
		fmt.Fprintln(stderr, "etcd-manager:", text.CleanLines(g.advise(err.Error())))
	}
	return coded.code
}
