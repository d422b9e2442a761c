package operator

import (
	"errors"
	"fmt"

	"etcd-manager/internal/model"
)

// SpecChange holds the fields that were given. A nil one keeps its value.
type SpecChange struct {
	MemberCount *int
	EtcdVersion *model.Version
}

// Validate refuses what is wrong whatever the store holds.
func (change SpecChange) Validate() error {
	if change == (SpecChange{}) {
		return errors.New("there is nothing to change: give --member-count, --etcd-version or both")
	}
	return change.applyTo(model.Spec{MemberCount: 1}).Validate()
}

func (change SpecChange) applyTo(spec model.Spec) model.Spec {
	if change.MemberCount != nil {
		spec.MemberCount = *change.MemberCount
	}
	if change.EtcdVersion != nil {
		spec.EtcdVersion = *change.EtcdVersion
	}
	return spec
}

// Previewer is plan.Preview.
type Previewer func(model.Status, model.Spec) ([]model.Activity, error)

// SpecPlan is a spec that may be written, and what would follow.
type SpecPlan struct {
	Spec model.Spec
	// Previewed is false if Steps could not be worked out. A warning says why.
	Previewed bool
	Steps     []model.Activity
	Warnings  []string
}

// PlanSpec applies a change to the stored spec, and writes nothing.
func (c *Cluster) PlanSpec(change SpecChange, preview Previewer) (SpecPlan, error) {
	old, err := c.specToChange(change)
	if err != nil {
		return SpecPlan{}, err
	}
	plan := SpecPlan{Spec: change.applyTo(old)}
	if err := plan.Spec.Validate(); err != nil {
		return SpecPlan{}, err
	}
	warn := func(format string, args ...any) { plan.Warnings = append(plan.Warnings, fmt.Sprintf(format, args...)) }
	if w := plan.Spec.Warning(); w != "" {
		warn("%s", w)
	}
	if c.Paused {
		warn("the cluster is paused, so it follows the spec only after `etcd-manager resume`")
	}
	if c.status == nil {
		warn("%s, so the change was not checked against the cluster", c.noStatus)
		return plan, nil
	}
	if !c.current() {
		warn("%s is out of date, and the check rests on it", c.lastReport())
	}
	plan.Steps, err = preview(*c.status, plan.Spec)
	plan.Previewed = err == nil
	if err != nil {
		// A version that was wrong before must not block a change of the count alone.
		if change.EtcdVersion != nil && c.current() {
			return SpecPlan{}, err
		}
		warn("%v", err)
	}
	return plan, nil
}

// specToChange never guesses a running cluster's version: none means the
// built-in etcd, which could set off an upgrade.
func (c *Cluster) specToChange(change SpecChange) (model.Spec, error) {
	switch {
	case change.MemberCount != nil && change.EtcdVersion != nil:
		return model.Spec{}, nil
	case !c.SpecMissing:
		return c.Spec, c.SpecError
	case c.status != nil && c.status.Spec.MemberCount > 0:
		return c.status.Spec, nil
	case c.Created || c.Latest != nil:
		return model.Spec{}, fmt.Errorf("%s holds a cluster but no spec: give both --member-count and --etcd-version", c.location)
	case change.MemberCount == nil:
		return model.Spec{}, fmt.Errorf("%s has no spec yet: give --member-count too, or check --backup-store", c.location)
	}
	return model.Spec{}, nil
}
