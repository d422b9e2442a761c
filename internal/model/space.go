package model

import (
	"fmt"
	"slices"
	"time"
)

// Space is how full a cluster's database is.
type Space struct {
	// Size is the largest of the voters' files, and Quota the lowest of their quotas.
	Size  int64 `json:"size"`
	Quota int64 `json:"quota"`
	// Live is what a defragmentation would leave: the keys, and the history that no
	// compaction has dropped yet.
	Live int64 `json:"live"`
	// Configured is the cluster's quota, and zero while each member's environment sets it.
	Configured int64 `json:"configured,omitempty"`
	// Growth is that of Live, in bytes an hour. SecondsLeft is absent unless it grows.
	Growth      int64  `json:"growth"`
	SecondsLeft *int64 `json:"secondsLeft,omitempty"`
	// Largest is what fills it. That is measured only near the quota.
	Largest []Share `json:"largest,omitempty"`
}

// Share is the keys of one Kubernetes resource, or under one prefix.
type Share struct {
	Name  string `json:"name"`
	Keys  int64  `json:"keys"`
	Bytes int64  `json:"bytes"`
	// Namespace is set if one has most of the bytes.
	Namespace string `json:"namespace,omitempty"`
}

func (s Share) String() string {
	if s.Namespace == "" {
		return s.Name
	}
	return s.Name + " in namespace " + s.Namespace
}

// Inventory is the result of reading every key.
type Inventory struct {
	// Bytes counts all keys and values, at about Revision.
	Bytes    int64     `json:"bytes"`
	Revision int64     `json:"revision"`
	Largest  []Share   `json:"largest,omitempty"`
	Began    time.Time `json:"began"`
	Ended    time.Time `json:"ended"`
}

// Compaction is the last one that a manager asked of etcd.
type Compaction struct {
	Job
	Revision int64 `json:"revision"`
	// Live is what was in use when it had ended.
	Live int64 `json:"live,omitempty"`
}

const (
	trendStep = 30 * time.Second
	trendSpan = time.Hour
)

// Trend follows the database's size in use. That rises and falls with each compaction,
// so only its low points show growth. The zero value has seen nothing.
type Trend struct{ lows []low }

// low is the least size seen in the trendStep from a time on.
type low struct {
	from time.Time
	size int64
}

// Note takes in one reading.
func (t *Trend) Note(now time.Time, size int64) {
	if last := len(t.lows) - 1; last >= 0 && now.Sub(t.lows[last].from) < trendStep {
		t.lows[last].size = min(t.lows[last].size, size)
		return
	}
	t.lows = append(slices.DeleteFunc(t.lows, func(l low) bool { return now.Sub(l.from) > trendSpan }), low{now, size})
}

// PerHour is by how many bytes the low point of the later half lies above that of the earlier.
func (t *Trend) PerHour() int64 {
	half := len(t.lows) / 2
	if half == 0 {
		return 0
	}
	least := func(lows []low) int64 {
		size := lows[0].size
		for _, l := range lows {
			size = min(size, l.size)
		}
		return size
	}
	rise := max(least(t.lows[half:])-least(t.lows[:half]), 0)
	return int64(float64(rise) / t.lows[half].from.Sub(t.lows[0].from).Hours())
}

// The bounds of a cluster's quota.
const (
	MinQuota = 16 << 20
	MaxQuota = 1 << 40
)

// ValidateQuota refuses a quota that is more likely a slip than a wish.
func ValidateQuota(bytes int64) error {
	if bytes < MinQuota || bytes > MaxQuota {
		return fmt.Errorf("a quota of %d bytes is out of range: choose 16MiB to 1TiB, like 8GiB", bytes)
	}
	return nil
}
