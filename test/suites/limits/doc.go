// Package limits gives the real binary inputs that are past their limits, under a cap on
// memory and time. The flood test in test/suites/faults does so for the peers' messages.
package limits
