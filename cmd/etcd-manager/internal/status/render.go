package status

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
)

const (
	maxRecent = 8
	absent    = "-"
)

// Render writes the answers for a person. Every line goes through row, which
// cleans it, since names, tags and errors come from outside.
func Render(answers []Answer, now time.Time) string {
	var clusters []string
	for _, a := range answers {
		p := page{Answer: a, now: now}
		clusters = append(clusters, p.verdict()+section(p.members())+section(p.facts())+section(p.recent()))
	}
	return strings.Join(clusters, "\n")
}

func row(cells ...string) string {
	for i := range cells {
		cells[i] = text.Clean(cells[i])
	}
	return "  " + strings.Join(cells, "\t") + "\n"
}

// section aligns rows, and puts a blank line before them.
func section(rows string) string {
	if rows == "" {
		return ""
	}
	var out strings.Builder
	w := text.Table(&out)
	fmt.Fprint(w, "\n", rows)
	_ = w.Flush() // A Builder cannot fail.
	return out.String()
}

type page struct {
	Answer
	now time.Time
}

func (p page) ago(t time.Time) string { return text.Age(p.now.Sub(t)) + " ago" }

func (p page) verdict() string {
	line := fmt.Sprintf("%s is %s", p.Cluster, strings.ToUpper(string(p.Verdict)))
	if p.Summary != "" {
		line += ": " + p.Summary
	}
	return text.Clean(line) + "\n"
}

func (p page) members() string {
	if len(p.Members) == 0 {
		return ""
	}
	rows := row("MEMBER", "MACHINE", "ADDRESS", "VOLUME", "ROLE", "HEALTH", "VERSION", "DB SIZE", "LAG", "SYNC", "PEER RTT", "CERT EXPIRES")
	for _, m := range p.Members {
		address, size, lag := "", "", ""
		if m.Address.IsValid() {
			address = m.Address.String()
		}
		if m.DBSize > 0 {
			size, lag = text.Size(m.DBSize), strconv.FormatUint(m.Lag, 10)
		}
		cells := []string{label(m), cmp.Or(m.Machine, m.MachineID), address, m.Volume, string(m.Role), health(m), m.Version.String(), size, lag, syncTime(m), latency(m.PeerSeconds), p.expiry(m.CertExpiry)}
		for i := range cells {
			cells[i] = cmp.Or(cells[i], absent)
		}
		rows += row(cells...)
	}
	return rows
}

func latency(seconds float64) string {
	if seconds <= 0 {
		return ""
	}
	return fmt.Sprintf("%.1fms", seconds*1000)
}

func syncTime(m model.MemberStatus) string {
	if m.SlowDisk {
		return latency(m.SyncSeconds) + " SLOW"
	}
	return latency(m.SyncSeconds)
}

// label falls back on etcd's ID for a member that has never started.
func label(m model.MemberStatus) string {
	if m.Name == "" && m.ID != 0 {
		return m.ID.String()
	}
	return string(m.Name)
}

func health(m model.MemberStatus) string {
	switch {
	case m.Healthy:
		return "ok"
	case !m.Answers:
		return "no answer"
	}
	return "not ready"
}

func (p page) expiry(t time.Time) string {
	switch {
	case t.IsZero():
		return ""
	case t.Before(p.now):
		return "EXPIRED"
	}
	return "in " + text.Age(t.Sub(p.now))
}

func (p page) facts() (rows string) {
	add := func(name, value string) {
		if value != "" {
			rows += row(name, value)
		}
	}
	add("Now", p.current())
	if p.Paused {
		add("Paused", p.locator.Complete("automatic steps are held until `etcd-manager resume`"))
	}
	for _, m := range p.Members {
		if m.Problem != "" {
			add("Problem", label(m)+": "+m.Problem)
		}
	}
	for _, warning := range p.Warnings {
		add("Warning", warning)
	}
	add("Spec", spec(p.Spec))
	add("Database", database(p.Space))
	add("Largest", largest(p.Space.Largest))
	add("Last backup", p.backup())
	if b := p.Backup; !b.From.IsZero() {
		add("Restorable", b.From.UTC().Format(time.RFC3339)+" to "+b.To.UTC().Format(time.RFC3339))
	}
	if p.Backup.Unpruned != "" {
		add("Retention", "the store keeps expired backups: "+p.Backup.Unpruned)
	}
	if f := p.Backup.Fork; f != nil {
		// Restoring the other history loses the live one, so no command is recommended.
		add("Fork", fmt.Sprintf("the cluster went back in time, so its history has forked: latest is the live one; the other ends at revision %d, of %s, and backup %s restores it",
			f.Revision, f.Time.UTC().Format(time.RFC3339), f.Backup))
	}
	add("Backup error", p.Backup.Error)
	for _, c := range p.Backup.Copies {
		add("Copy", describeCopy(c, p.Time))
	}
	if p.Source == FromStore {
		add("Reported", fmt.Sprintf("%s by %s, through the store", p.ago(p.Time), p.ReportedBy))
	}
	return rows
}

func (p page) current() string {
	c := p.Current
	switch {
	case c.Rule == model.RuleSteady && c.Error == "":
		return "nothing to do"
	case c.Reason == "" || c.Time.IsZero() || c.Rule == model.RuleFollow:
		return reason(c)
	}
	return fmt.Sprintf("%s (for %s)", reason(c), text.Age(p.now.Sub(c.Time)))
}

// reason leaves the names of the step and its rule to JSON and the log.
func reason(a model.Activity) string {
	if a.Error != "" {
		return a.Reason + "; FAILED: " + a.Error
	}
	return a.Reason
}

func spec(s model.Spec) string {
	if s.MemberCount == 0 {
		return ""
	}
	members := text.Count(s.MemberCount, "member")
	if s.EtcdVersion.IsZero() {
		return members + ", the built-in etcd"
	}
	return members + ", etcd " + s.EtcdVersion.String()
}

func database(s model.Space) string {
	if s.Quota == 0 {
		return ""
	}
	growth := "not growing"
	if s.SecondsLeft != nil {
		growth = fmt.Sprintf("growing by %s an hour, so full in %s", text.Size(s.Growth), text.Age(time.Duration(*s.SecondsLeft)*time.Second))
	}
	line := fmt.Sprintf("%s, with %s of live data: %d%% of the quota of %s; %s", text.Size(s.Size), text.Size(s.Live), int(100*float64(s.Live)/float64(s.Quota)), text.Size(s.Quota), growth)
	if s.Configured > 0 && s.Configured != s.Quota {
		line += "; the quota is to become " + text.Size(s.Configured)
	}
	return line
}

func largest(shares []model.Share) string {
	var parts []string
	for _, s := range shares {
		part := fmt.Sprintf("%s: %s in %s", s.Name, text.Size(s.Bytes), text.Count(int(s.Keys), "key"))
		if s.Namespace != "" {
			part += ", most of it in namespace " + s.Namespace
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, "; ")
}

func (p page) backup() string {
	b := p.Backup
	if b.Newest == "" {
		return "none known"
	}
	s := fmt.Sprintf("%s, %s, %s", b.Newest, p.ago(b.Taken), text.Size(b.Size))
	if !b.Verified.IsZero() {
		s += "; a restore drill passed " + p.ago(b.Verified)
	}
	return s
}

func (p page) recent() (rows string) {
	if len(p.Recent) == 0 {
		return ""
	}
	rows = row("WHEN", "STEP")
	for _, a := range p.Recent[max(0, len(p.Recent)-maxRecent):] {
		rows += row(p.ago(a.Time), reason(a))
	}
	return rows
}
