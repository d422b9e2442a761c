//go:build linux

package faults

import (
	"fmt"
	"os"
	"strconv"
	"testing"
	"time"
)

// layout is what the SOAK_ variables choose.
type layout struct {
	duration time.Duration
	members  int
	seed     uint64
	// s3 puts the stores on MinIO, and release gives one machine the released binary.
	s3, release bool
}

func readLayout(t *testing.T) layout {
	t.Helper()
	l := layout{
		duration: setting(t, "SOAK_DURATION", time.Minute, time.ParseDuration),
		members:  setting(t, "SOAK_MEMBERS", 3, strconv.Atoi),
		seed:     setting[uint64](t, "SOAK_SEED", 3, func(s string) (uint64, error) { return strconv.ParseUint(s, 10, 64) }),
		s3:       setting(t, "SOAK_S3", false, strconv.ParseBool),
		release:  setting(t, "SOAK_RELEASE", false, strconv.ParseBool),
	}
	if l.members != 3 && l.members != 5 && l.members != 7 {
		t.Fatalf("SOAK_MEMBERS is %d: use 3, 5 or 7", l.members)
	}
	return l
}

func setting[T any](t *testing.T, name string, value T, parse func(string) (T, error)) T {
	t.Helper()
	if text := os.Getenv(name); text != "" {
		var err error
		if value, err = parse(text); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
	}
	return value
}

func (l layout) String() string {
	return fmt.Sprintf("SOAK_SEED=%d SOAK_MEMBERS=%d SOAK_DURATION=%s SOAK_S3=%t SOAK_RELEASE=%t", l.seed, l.members, l.duration, l.s3, l.release)
}

// smallQuota leaves room for the keys that the clients add in the whole run.
func (l layout) smallQuota() int64 { return (16 + int64(l.duration/(3*time.Minute))) << 20 }

// hasCopies is false beside the release, which copies nothing while it leads.
func (l layout) hasCopies() bool { return !l.release && os.Getenv("TEST_RELEASE") == "" }

// lacks names the kinds that the layout cannot have.
func (l layout) lacks() (names []string) {
	if l.s3 {
		// These change a store's files or its link.
		names = append(names, "wrong-clock", "shared-store")
	}
	if !l.hasCopies() {
		names = append(names, "copy-outage")
	}
	if l.release {
		// The release is refused these requests, and does not survive the rest.
		names = append(names, "quota", "restore-objects", "full-database", "wrong-clock", "damaged-file",
			"unformed-cluster", "lost-majority", "rolled-back-cluster", "shared-store", "misled-operator")
	}
	return names
}
