package model

import "time"

// Process is what a manager knows of its etcd without asking it.
type Process struct {
	Running bool `json:"running"`
	// Silent is how long it has run without answering; Answered says whether
	// this process ever did.
	Silent   time.Duration `json:"silent,omitempty"`
	Answered bool          `json:"answered,omitempty"`
	// Crashes counts the exits since it last ran for a while. Error is the last.
	Crashes int    `json:"crashes,omitempty"`
	Error   string `json:"error,omitempty"`
	// ProbeError is why the last call to a running etcd failed.
	ProbeError string `json:"probeError,omitempty"`
	// Refusal is set while etcd is up and turns this manager away, by TLS or by its
	// own authentication. It names the cause and the fix. Clients may well be served.
	Refusal string `json:"refusal,omitempty"`
	// Working says what a silent etcd is seen to make progress with.
	Working string `json:"working,omitempty"`
	// Damaged is true if etcd fails on this member's data, and an experiment has
	// shown that nothing but the data is the cause. It lasts only while that is so.
	Damaged bool `json:"damaged,omitempty"`
}
