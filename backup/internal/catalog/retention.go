package catalog

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"sort"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
)

// Policy says how long backups stay.
type Policy struct {
	Hourly, Daily, Log time.Duration
	// Current is the running generation, and Verified the last backup that passed a drill.
	Current  model.Token
	Verified string
	// Arrivals are a copy's snapshots, in the order in which it got them. The first to arrive for
	// each hour and day stays too, or a backdated one in the source could take its place.
	Arrivals []Snapshot
}

// Reason says why a snapshot stays.
type Reason string

// The reasons to keep a snapshot.
const (
	Recent   Reason = "recent"
	Hourly   Reason = "hourly"
	Daily    Reason = "daily"
	Newest   Reason = "newest"
	Verified Reason = "verified"
	Kept     Reason = "kept"
	Left     Reason = "the end of a history that was left"
	LogBase  Reason = "the log starts here"
)

// Plan is what retention decided.
type Plan struct {
	Keep      map[string]Reason
	Snapshots []Snapshot // To remove, oldest first.
	Segments  []Segment  // To remove, oldest first in each generation.
}

// maxSegments keeps the log at half of what a listing may hold.
const maxSegments = store.MaxListed / 2

// logSpan is the age beyond which the log has more than so many segments. It is at least a
// day, since a wrong clock may have dated them.
func (c *Catalog) logSpan(most int, now time.Time) time.Duration {
	var ages []time.Duration
	for _, runs := range c.Logs {
		for _, run := range runs {
			for _, s := range run.Segments {
				ages = append(ages, now.Sub(s.LastTime))
			}
		}
	}
	if len(ages) <= most {
		return math.MaxInt64
	}
	slices.Sort(ages)
	return max(ages[most-1], 24*time.Hour)
}

// Retain applies a policy. As in kOps, every snapshot stays for an hour, then the
// first of each hour, then the first of each day (UTC).
func (c *Catalog) Retain(p Policy, now time.Time) Plan {
	p.Log = min(p.Log, c.logSpan(maxSegments, now))
	plan := Plan{Keep: thin(redate(c.Snapshots, now), p, now)}
	maps.Copy(plan.Keep, firstOfEach(p.Arrivals, p, now))
	maps.Copy(plan.Keep, thin(slices.Clone(c.Snapshots), p, now))
	if p.Verified != "" {
		plan.Keep[p.Verified] = Verified
	}
	// The log after a newest snapshot is part of the newest backup, whatever its age.
	tails := map[model.Token]int64{}
	keepNewest := func(s Snapshot, found bool) {
		if found {
			plan.Keep[s.Name], tails[s.Token] = Newest, s.Revision
		}
	}
	for history, fork := range c.Forks() {
		retention := max(p.Hourly, p.Log)
		if !fork.Unproven {
			retention = max(retention, p.Daily)
		}
		if s, _ := c.NewestOf(history); now.Sub(fork.Time) <= retention {
			plan.Keep[s.Name], tails[history] = Left, s.Revision
		}
	}
	keepNewest(c.Latest())
	keepNewest(c.NewestOf(p.Current))

	bases := map[model.Token][]Snapshot{}
	for _, s := range c.Snapshots {
		bases[s.Token] = append(bases[s.Token], s)
	}
	for _, token := range slices.Sorted(maps.Keys(c.Logs)) {
		slices.SortStableFunc(bases[token], byRevision)
		for _, run := range c.Logs[token] {
			keepAfter := plan.keepRun(run, bases[token], now.Add(-p.Log))
			if tail, ok := tails[token]; ok {
				keepAfter = min(keepAfter, tail)
			}
			for _, s := range run.Segments {
				if s.Last <= keepAfter {
					plan.Segments = append(plan.Segments, s)
				}
			}
		}
	}
	for _, s := range c.Snapshots {
		if s.Kept != "" {
			plan.Keep[s.Name] = Kept
		} else if plan.Keep[s.Name] == "" {
			plan.Snapshots = append(plan.Snapshots, s)
		}
	}
	c.expireDamaged(&plan, p, now)
	return plan
}

// expireDamaged lets a damaged file go no sooner than a sound one would: it may yet be mended,
// or be read by hand. It never takes a sound snapshot's place.
func (c *Catalog) expireDamaged(plan *Plan, p Policy, now time.Time) {
	current, ok := c.NewestOf(p.Current)
	if !ok || len(c.Damaged)+len(c.DamagedSegments) == 0 {
		return
	}
	due := thin(slices.Concat(c.Snapshots, c.Damaged), p, now)
	for _, s := range c.Damaged {
		if due[s.Name] == "" && s.Kept == "" && now.Sub(s.Time) > p.Log && s.Order.Before(current.Order) {
			plan.Snapshots = append(plan.Snapshots, s)
		}
	}
	for _, s := range c.DamagedSegments {
		if now.Sub(s.LastTime) > p.Log && (s.Token != p.Current || s.Last <= current.Revision) {
			plan.Segments = append(plan.Segments, s)
		}
	}
}

// redate gives a second reading of snapshots that are dated before one that they follow, as
// a clock that is behind dates them. They may be as young as the next with a credible date.
func redate(snapshots []Snapshot, now time.Time) (redated []Snapshot) {
	var reached time.Time
	doubted := 0
	for _, s := range snapshots {
		switch {
		case s.Time.After(now):
		case s.Time.Before(reached):
			s.Time = now
			redated = append(redated, s)
		default:
			for reached = s.Time; doubted < len(redated); doubted++ {
				redated[doubted].Time = s.Time
			}
		}
	}
	return redated
}

// thin sorts the snapshots by time.
func thin(snapshots []Snapshot, p Policy, now time.Time) map[string]Reason {
	slices.SortStableFunc(snapshots, func(a, b Snapshot) int { return a.Time.Compare(b.Time) })
	return firstOfEach(snapshots, p, now)
}

// firstOfEach keeps the last hour's snapshots, and of each hour and day the one that comes first in the list.
func firstOfEach(snapshots []Snapshot, p Policy, now time.Time) map[string]Reason {
	keep := map[string]Reason{}
	hours, days := map[int64]bool{}, map[int64]bool{} // Those that were given a snapshot.
	for _, s := range snapshots {
		age, hour, day := now.Sub(s.Time), s.Time.Truncate(time.Hour).Unix(), s.Time.Truncate(24*time.Hour).Unix()
		if age <= p.Daily && !days[day] {
			keep[s.Name], days[day] = Daily, true
		}
		if age <= p.Hourly && !hours[hour] {
			keep[s.Name], hours[hour] = Hourly, true
		}
		if age <= time.Hour {
			keep[s.Name] = Recent
		}
	}
	return keep
}

// keepRun keeps the snapshot that the run's young segments need, and returns the
// revision after which its segments stay. Bases are ordered by revision.
func (plan Plan) keepRun(run Run, bases []Snapshot, cutoff time.Time) (keepAfter int64) {
	young := slices.IndexFunc(run.Segments, func(s Segment) bool { return s.LastTime.After(cutoff) })
	if young < 0 {
		return run.Last
	}
	keepAfter = run.Segments[young].First - 1
	// The last snapshot before the young segments, or else the first among them.
	i := sort.Search(len(bases), func(i int) bool { return bases[i].Revision > keepAfter })
	if i > 0 && bases[i-1].Revision >= run.First-1 {
		i--
	}
	if i == len(bases) || bases[i].Revision >= run.Last {
		return keepAfter
	}
	// An idle cluster has many snapshots of one revision. The span starts at the
	// last of them that is older than the cutoff.
	for i > 0 && bases[i].Time.After(cutoff) && bases[i-1].Revision == bases[i].Revision {
		i--
	}
	if plan.Keep[bases[i].Name] == "" {
		plan.Keep[bases[i].Name] = LogBase
	}
	return min(keepAfter, bases[i].Revision)
}

// Without is the catalog once a plan has been carried out.
func (c *Catalog) Without(plan Plan) *Catalog {
	after := &Catalog{Logs: map[model.Token][]Run{}}
	gone := map[string]bool{}
	for _, s := range plan.Snapshots {
		gone[s.Name] = true
	}
	for _, s := range plan.Segments {
		gone[s.Key()] = true
	}
	after.Snapshots = slices.DeleteFunc(slices.Clone(c.Snapshots), func(s Snapshot) bool { return gone[s.Name] })
	for _, runs := range c.Logs {
		for _, run := range runs {
			for _, s := range run.Segments {
				if !gone[s.Key()] {
					after.addSegment(s)
				}
			}
		}
	}
	after.arrangeHistories()
	return after
}

func byRevision(a, b Snapshot) int { return cmp.Compare(a.Revision, b.Revision) }
