package plan

import (
	"crypto/sha256"
	"fmt"

	"etcd-manager/internal/model"
)

// Each request to a bucket costs money, so a cluster with nothing to do makes few.

// Digest is the same for two managers that have read the same control files. It is empty
// unless the view is known, of an owned store, and has no request to follow.
func (v StoreView) Digest() string {
	if !v.Known || v.Owner == "" || len(v.Commands) > 0 {
		return ""
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%#v", []any{
		v.Owner, v.Spec, v.SpecMissing, v.SpecError, v.Quota, v.QuotaMissing, v.Created, v.MarkerEmpty, v.Paused, v.Latest.Lineage(), v.Warnings,
	}))
	return fmt.Sprintf("%x", sum[:8])
}

// ReliesOnCoordinator reports whether this manager need not read the store, since the
// coordinator of its quorum does, and finds there what this one knows already.
func ReliesOnCoordinator(o *Observation) bool {
	p := newPlanner(o)
	r := p.Report(p.coordinator())
	return p.cluster != nil && r != nil && r.Name != o.Self.Name && !backsUp(o) && r.StoreDigest != "" && r.StoreDigest == o.Store.Digest()
}

// MayRest reports whether a status may stay in the store for model.RestingReportInterval. The
// first release does not know that it has to ask for more.
func MayRest(s model.Status) bool {
	return s.Verdict == model.Healthy && !s.HasOlderManager() && ReportInterval(s) == model.ReportInterval
}
