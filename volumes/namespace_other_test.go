//go:build !linux

package volumes_test

func runTests(run func() int) int { return run() }
