package model

import (
	"slices"
	"time"
)

// Latency is how fast a member's disk and links are, by etcd's own measure. Zero is not known.
type Latency struct {
	// Sync is the mean time to sync the write-ahead log, in the last reading that had writes.
	Sync time.Duration `json:"sync,omitempty"`
	// BestSync and WorstSync bound the last few such readings, if all of them are recent.
	BestSync  time.Duration `json:"bestSync,omitempty"`
	WorstSync time.Duration `json:"worstSync,omitempty"`
	// Peer is the round trip to the farthest of the other members.
	Peer time.Duration `json:"peer,omitempty"`
}

const (
	// steadyReadings is how many it takes to tell a slow disk from a hiccup.
	steadyReadings = 3
	// readingLife is how long a reading says anything of the present.
	readingLife = 2 * time.Minute
)

// SyncHistory holds the last readings of one etcd process. Copies do not share changes.
type SyncHistory struct {
	means [steadyReadings]time.Duration // Oldest first.
	times [steadyReadings]time.Time
}

// With returns the history after one more reading.
func (h SyncHistory) With(now time.Time, mean time.Duration) SyncHistory {
	copy(h.means[:], h.means[1:])
	copy(h.times[:], h.times[1:])
	h.means[steadyReadings-1], h.times[steadyReadings-1] = max(mean, 1), now
	return h
}

// Latency leaves Peer zero.
func (h SyncHistory) Latency(now time.Time) Latency {
	l := Latency{Sync: h.means[steadyReadings-1]}
	if now.Sub(h.times[0]) < readingLife {
		l.BestSync, l.WorstSync = slices.Min(h.means[:]), slices.Max(h.means[:])
	}
	return l
}
