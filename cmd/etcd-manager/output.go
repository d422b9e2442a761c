package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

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
func report(stderr io.Writer, err error) int {
	if err == nil {
		return exitOK
	}
	coded := &codedError{exitError, err}
	errors.As(err, &coded)
	if coded.cause != nil {
		fmt.Fprintln(stderr, "etcd-manager:", text.CleanLines(err.Error()))
	}
	return coded.code
}

func printJSON[T any](w io.Writer, value T) error {
	var encoded, out strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	// The encoder escapes only the control characters below the space.
	for _, r := range encoded.String() {
		if r > '~' && clean(string(r)) == "" {
			fmt.Fprintf(&out, `\u%04x`, r)
		} else {
			out.WriteRune(r)
		}
	}
	_, err := io.WriteString(w, out.String())
	return err
}

// clean makes text from outside safe to print on one line.
func clean(s string) string { return text.Clean(s) }

// formatAge writes a duration in one unit, like 45s or 12m.
func formatAge(d time.Duration) string { return text.Age(d) }

// formatSize writes a number of bytes, like 1.5 GiB.
func formatSize(bytes int64) string { return text.Size(bytes) }

// confirm asks before something that cannot be undone, unless yes is set.
func confirm(cmd *cobra.Command, question string, yes bool) error {
	if yes {
		return nil
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "%s [y/N] ", text.CleanLines(question))
	answer := make(chan string, 1)
	go func() { // A read of the terminal cannot be cancelled, but Ctrl-C must work.
		line, _ := bufio.NewReader(io.LimitReader(cmd.InOrStdin(), 1024)).ReadString('\n')
		answer <- line
	}()
	var line string
	select {
	case line = <-answer:
	case <-cmd.Context().Done():
	}
	if !strings.HasSuffix(line, "\n") {
		fmt.Fprintln(cmd.ErrOrStderr())
	}
	if word := strings.ToLower(strings.TrimSpace(line)); word == "y" || word == "yes" {
		return nil
	}
	return errors.New("not confirmed, so nothing was changed: answer y, or add --yes")
}
