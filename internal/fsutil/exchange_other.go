//go:build !linux

package fsutil

import "errors"

// Exchange swaps two names in one step, which only Linux offers.
func Exchange(_, _ string) error { return errors.ErrUnsupported }
