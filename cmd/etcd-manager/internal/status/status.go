// Package status turns the managers' accounts of their clusters into what the
// status command prints.
package status

import (
	"fmt"
	"slices"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
)

// staleAfter is longer than even a resting coordinator takes to report.
const staleAfter = 2 * time.Minute

// Source says where an answer came from.
type Source string

// The sources of an answer.
const (
	FromNode  Source = "node"
	FromStore Source = "store"
)

// Answer is a cluster's status, and how far it can be trusted.
type Answer struct {
	model.Status
	Source     Source `json:"source"`
	AgeSeconds int64  `json:"ageSeconds"`
	Stale      bool   `json:"stale"`

	locator text.Locator
}

// NewAnswer dates a status. One that is stale is never healthy.
func NewAnswer(s model.Status, source Source, now time.Time) Answer {
	age := now.Sub(s.Time)
	a := Answer{Status: s, Source: source, AgeSeconds: int64(max(age, 0) / time.Second), Stale: age.Abs() > staleAfter}
	if a.Members == nil {
		a.Members = []model.MemberStatus{}
	}
	a.Flaws = slices.Clone(a.Flaws)
	if a.Verdict != model.Healthy && len(a.Flaws) == 0 {
		a.Degrade(model.FlawUnstated, a.Summary) // The first release gives no codes.
	}
	if !a.Stale {
		return a
	}
	doubt := fmt.Sprintf("no report for %s, so it may be down", text.Age(age))
	if age < 0 {
		doubt = fmt.Sprintf("the report is dated %s ahead, so a clock is wrong", text.Age(age.Abs()))
	}
	next := "run `etcd-manager status` on a node"
	if source == FromNode {
		next = "read this manager's log"
	}
	if source == FromStore && age > 0 && s.Backup.Newest != "" {
		a.Warnings = append(slices.Clip(a.Warnings), "only if every member is gone for good: start new ones, and run `etcd-manager restore-backup latest --lost-all`")
	}
	a.Degrade(model.FlawStaleReport, doubt)
	a.Summary = fmt.Sprintf("%s: %s (it was %s: %s)", doubt, next, s.Verdict, s.Summary)
	return a
}

// Locate gives every command that the answer recommends the flags that it needs.
func (a Answer) Locate(l text.Locator) Answer {
	a.locator = l
	a.Members, a.Recent, a.Warnings = slices.Clone(a.Members), slices.Clone(a.Recent), slices.Clone(a.Warnings)
	texts := []*string{&a.Summary, &a.Current.Reason, &a.Current.Error, &a.Backup.Error}
	a.Flaws = slices.Clone(a.Flaws)
	for i := range a.Flaws {
		texts = append(texts, &a.Flaws[i].Message)
	}
	for i := range a.Members {
		texts = append(texts, &a.Members[i].Problem)
	}
	for i := range a.Recent {
		texts = append(texts, &a.Recent[i].Reason, &a.Recent[i].Error)
	}
	for i := range a.Warnings {
		texts = append(texts, &a.Warnings[i])
	}
	for _, s := range texts {
		*s = l.Complete(*s)
	}
	return a
}

// Worst is the verdict on several clusters. One that we do not know is down.
func Worst(answers []Answer) model.Verdict {
	worst := model.Healthy
	for _, a := range answers {
		switch a.Verdict {
		case model.Healthy:
		case model.Degraded:
			worst = model.Degraded
		default:
			return model.Down
		}
	}
	return worst
}
