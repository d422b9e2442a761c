package need

import (
	"fmt"
	"math/rand/v2"
	"net"
	"testing"
)

// The ports lie below those that the kernel hands out, so no connection takes one
// before the test's program listens on it.
const firstPort, portSpan = 10000, 10000

// Ports returns the first of so many free ports in a row. No other test, in any
// process, gets them until this one ends.
func Ports(t testing.TB, count int) int {
	t.Helper()
	var err error
	for range 1000 {
		base := firstPort + rand.N(portSpan-count)
		if err = reservePorts(t, base, count); err == nil {
			return base
		}
	}
	t.Fatalf("found no %d free ports in a row: %v", count, err)
	return 0
}

// reservePorts holds each port's twin in the next span, and so leaves the port itself free.
func reservePorts(t testing.TB, base, count int) error {
	for port := base; port < base+count; port++ {
		twin, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port+portSpan))
		if err != nil {
			return err
		}
		t.Cleanup(func() { NoError(t, twin.Close()) })
		l, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
		if err != nil {
			return err
		}
		NoError(t, l.Close())
	}
	return nil
}
