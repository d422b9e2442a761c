package status

import (
	"fmt"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
)

// describeCopy gives the lag as it was at the report's time, since a stored report is seconds old.
func describeCopy(c model.CopyStatus, reported time.Time) string {
	line := c.Store + " is up to date"
	if !c.BehindSince.IsZero() {
		line = fmt.Sprintf("%s is %s behind", c.Store, text.Age(c.Lag(reported)))
	}
	if c.Backlog > 0 {
		line += fmt.Sprintf(", and lacks %d of the older backups and segments", c.Backlog)
	}
	if c.Error != "" {
		line += "; FAILING: " + c.Error
	}
	return line
}
