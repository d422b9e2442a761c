//go:build !linux

package disk

import (
	"context"
	"errors"
)

var errNeedsLinux = errors.New("block devices are supported only on Linux")

// Prepare fails.
func Prepare(context.Context, Request) (*Mount, error) { return nil, errNeedsLinux }

// Examine fails.
func Examine(context.Context, Request) error { return errNeedsLinux }

// Check fails.
func (*Mount) Check(string) error { return errNeedsLinux }

// Drop fails.
func (*Mount) Drop() error { return errNeedsLinux }
