// Package faults runs the real binary under a seeded schedule of faults, and
// checks what its clients saw. See docs/internals/fault-testing.md.
package faults
