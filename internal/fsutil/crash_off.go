//go:build !crashpoints

package fsutil

// CrashPoint marks the moment before or after a durable write to path. It does
// nothing outside a test build.
func CrashPoint(_, _ string) {}
