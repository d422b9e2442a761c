package need

import (
	"errors"
	"syscall"
	"testing"
)

func TestAPortIsGivenOnce(t *testing.T) {
	t.Parallel()
	base := Ports(t, 2)
	if err := reservePorts(t, base+1, 1); !errors.Is(err, syscall.EADDRINUSE) {
		t.Errorf("asking for the same port again: %v", err)
	}
}
