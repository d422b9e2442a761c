package daemon

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"etcd-manager/backup"
	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/model"
	"etcd-manager/internal/store"
	"etcd-manager/volumes"
)

const (
	recordsLimit = 30 * time.Second
	// currentFor is how long a stored status counts. An older one is waited out, since the node looks again.
	currentFor = time.Minute
)

// records is what the store says of a cluster's past and present.
type records struct {
	view   controlfile.View
	backup string       // The newest, if there is any.
	status model.Status // Zero if there is none.
	// namesPass is true where a tag names the member, so that a new volume may have an old name.
	namesPass bool
}

// neverUsed fails unless the store shows that a volume can hold none of the cluster's data.
func neverUsed(ctx context.Context, cluster string, files *controlfile.Files, repository *backup.Repository, p volumes.Provider, v volumes.Volume) (err error) {
	ctx, cancel := context.WithTimeout(ctx, recordsLimit)
	defer cancel()
	r := records{namesPass: p.VolumeID(v.Member) == ""}
	if r.view, err = files.Read(ctx); err == nil {
		var holdings model.Holdings
		holdings, err = repository.Holdings(ctx)
		r.backup = holdings.Newest
	}
	if err == nil {
		if r.status, err = files.Status(ctx); errors.Is(err, store.ErrNotFound) {
			err = nil
		}
	}
	if err != nil {
		return fmt.Errorf("the store cannot say whether it was ever used: %w", err)
	}
	return r.clear(cluster, v, time.Now())
}

// clear fails unless no cluster was ever created, or one that has its quorum does
// without the volume. That one is degraded while it waits for this very volume.
func (r records) clear(cluster string, v volumes.Volume, now time.Time) error {
	s, latest := r.status, r.view.Latest
	switch {
	case r.view.Owner != "" && r.view.Owner != cluster, s.Cluster != "" && s.Cluster != cluster:
		return errors.New("the store is another cluster's")
	case !r.view.Created && latest == nil && r.backup == "" && s.Generation == "" && !slices.ContainsFunc(s.Members, func(m model.MemberStatus) bool { return m.HasData }):
		return nil
	case r.list(v):
		return errors.New("the cluster's records name it as a member's")
	case s.Verdict != model.Healthy && s.Verdict != model.Degraded, now.Sub(s.Time).Abs() > currentFor, latest != nil && latest.Token != s.Generation:
		return errors.New("a cluster was created, and none with a quorum reports now, so it may hold the last copy of the data")
	}
	return nil
}

// list reports whether the records may mean this very volume. Its member's name alone
// counts, unless they show that member on another volume.
func (r records) list(v volumes.Volume) bool {
	s, latest := r.status, r.view.Latest
	if slices.ContainsFunc(s.Members, func(m model.MemberStatus) bool { return m.Volume == v.ID }) {
		return true
	}
	if i := slices.IndexFunc(s.Members, func(m model.MemberStatus) bool { return m.Name == v.Member }); i >= 0 {
		return !r.namesPass || s.Members[i].Volume == ""
	}
	founded := latest != nil && slices.ContainsFunc(latest.Founders, func(f model.Founder) bool { return f.Name == v.Member })
	return slices.Contains(s.Roster.Voters, v.Member) || founded && !r.namesPass
}
