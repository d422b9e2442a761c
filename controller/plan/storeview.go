package plan

import (
	"time"

	"etcd-manager/internal/model"
)

// StoreView is the store as last read.
type StoreView struct {
	// Known is true if the last read was complete, and recent enough to act on.
	// Otherwise the fields are what was known before, and Error may say why.
	Known bool   `json:"known"`
	Error string `json:"error,omitempty"`
	// Read is true once any read has succeeded. FirstLatest is the number of the
	// latest generation that the first one found: any later one was founded while
	// this manager ran.
	Read        bool `json:"read,omitempty"`
	FirstLatest int  `json:"firstLatest,omitempty"`

	Owner        string            `json:"owner,omitempty"`
	Spec         model.Spec        `json:"spec,omitzero"`
	SpecMissing  bool              `json:"specMissing,omitempty"`
	SpecError    string            `json:"specError,omitempty"`
	Quota        int64             `json:"quota,omitempty"`
	QuotaMissing bool              `json:"quotaMissing,omitempty"`
	Created      bool              `json:"created,omitempty"`
	MarkerEmpty  bool              `json:"markerEmpty,omitempty"`
	Paused       bool              `json:"paused,omitempty"`
	Latest       *model.Generation `json:"latest,omitempty"`
	Commands     []model.Command   `json:"commands,omitempty"`
	Warnings     []string          `json:"warnings,omitempty"`

	// Report is read with the survey, and also while the store has no owner.
	Report StoredReport `json:"report,omitzero"`

	// The rest is read only while there is no quorum, which Surveyed tells.
	Surveyed bool           `json:"surveyed,omitempty"`
	Backups  model.Holdings `json:"backups,omitzero"`
	// CopyInUse names a --backup-copy that holds a cluster of our name, while the store holds none.
	CopyInUse string `json:"copyInUse,omitempty"`
	// Recovery is the last request to recover that failed on the data that it found.
	Recovery *model.Command `json:"recovery,omitempty"`
}

// StoredReport is what the planner needs of the status that a coordinator last stored.
type StoredReport struct {
	Cluster    string       `json:"cluster,omitempty"`
	Generation model.Token  `json:"generation,omitempty"`
	Time       time.Time    `json:"time,omitzero"`
	By         model.Name   `json:"by,omitempty"`
	Serving    bool         `json:"serving,omitempty"`
	Roster     model.Roster `json:"roster,omitzero"`
	// Places is where it had each member, and Protocol the lowest among its voters.
	Places   map[model.Name]model.Location `json:"places,omitempty"`
	Protocol model.Protocol                `json:"protocol,omitempty"`

	// Unchanged is the time between the first and the last read that found this very
	// report. Renewed means that it took the place of another while we were looking.
	// Neither rests on the writer's clock.
	Unchanged time.Duration `json:"unchanged,omitempty"`
	Renewed   bool          `json:"renewed,omitempty"`
}

// ReportOf reduces a status to a StoredReport.
func ReportOf(s model.Status) StoredReport {
	r := StoredReport{
		Cluster: s.Cluster, Generation: s.Generation, Time: s.Time, By: s.ReportedBy, Serving: s.Verdict == model.Healthy || s.Verdict == model.Degraded,
		Roster: s.Roster, Places: map[model.Name]model.Location{}, Protocol: s.Protocol,
	}
	for _, m := range s.Members {
		r.Places[m.Name] = m.Location
		if m.Role.Votes() && m.Answers {
			r.Protocol = min(r.Protocol, m.Protocol)
		}
	}
	return r
}

// Following returns r as read some time after old, which is zero if there was no such read.
func (r StoredReport) Following(old StoredReport, after time.Duration) StoredReport {
	if r.Time.IsZero() {
		return r
	}
	if r.Time.Equal(old.Time) && r.By == old.By {
		r.Unchanged, r.Renewed = old.Unchanged+after, old.Renewed
	} else {
		r.Renewed = !old.Time.IsZero()
	}
	return r
}
