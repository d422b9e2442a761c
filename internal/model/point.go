package model

import (
	"encoding/json"
	"strings"
	"time"
)

// LatestBackup is the name that stands for the newest snapshot and its change log.
const LatestBackup = "latest"

// RestorePoint is one exact state: a snapshot, and its change log up to a revision.
type RestorePoint struct {
	Backup   string
	Revision int64 // Zero means the snapshot alone.
	// Until takes the place of Revision where the command line cannot decrypt the
	// log. The manager that restores then finds the revision. It is in UTC.
	Until time.Time
}

// storedPoint carries Until inside the backup's name, as NAME@TIME. An older manager
// would ignore a field of its own and restore too little; this name it refuses.
type storedPoint struct {
	Backup   string `json:"backup"`
	Revision int64  `json:"revision,omitempty"`
}

// MarshalJSON writes a storedPoint.
func (p RestorePoint) MarshalJSON() ([]byte, error) {
	if !p.Until.IsZero() {
		p.Backup += "@" + p.Until.UTC().Format(time.RFC3339Nano)
	}
	return json.Marshal(storedPoint{p.Backup, p.Revision})
}

// UnmarshalJSON reads what MarshalJSON writes.
func (p *RestorePoint) UnmarshalJSON(data []byte) error {
	var stored storedPoint
	if err := json.Unmarshal(data, &stored); err != nil {
		return err
	}
	name, until, timed := strings.Cut(stored.Backup, "@")
	*p = RestorePoint{Backup: name, Revision: stored.Revision}
	if !timed {
		return nil
	}
	return p.Until.UnmarshalText([]byte(until))
}
