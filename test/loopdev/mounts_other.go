//go:build !linux

package loopdev

// InOwnMounts only runs the tests: there are no mount namespaces here.
func InOwnMounts(run func() int) int { return run() }
