package backup

import (
	"context"
	"time"

	"etcd-manager/backup/internal/catalog"
	"etcd-manager/internal/model"
	"etcd-manager/internal/wait"
)

// Info describes one backup. A backup of kOps' etcd-manager has no Revision and
// no Generation, and an imported one has no Generation.
type Info struct {
	Name        string        `json:"name"`
	Time        time.Time     `json:"time"`
	Size        int64         `json:"size"` // As stored.
	Revision    int64         `json:"revision,omitempty"`
	EtcdVersion model.Version `json:"etcdVersion,omitzero"`
	Encrypted   bool          `json:"encrypted"`
	Generation  model.Token   `json:"generation,omitempty"`
	// With the change log, it restores any moment from Time to To, and any
	// revision from Revision to ToRevision.
	To         time.Time `json:"to"`
	ToRevision int64     `json:"toRevision,omitempty"`
	// Latest marks the backup from which "latest" starts.
	Latest bool `json:"latest,omitempty"`
	// Fork is set if the cluster has left this backup's history behind.
	Fork *model.Fork `json:"fork,omitempty"`
	// Kept is the name under which retention leaves it alone.
	Kept string `json:"kept,omitempty"`
	// HasFiles is true if files of --backup-include go with it.
	HasFiles bool `json:"hasFiles,omitempty"`
}

// List describes every backup that can be restored, oldest first. Only backups of kOps' etcd-manager
// cost a read each, for their etcd version.
func (r *Repository) List(ctx context.Context) ([]Info, error) {
	infos, _, err := r.ListWithDamaged(ctx)
	return infos, err
}

// ListWithDamaged also names the backups that a check has found damaged.
func (r *Repository) ListWithDamaged(ctx context.Context) (infos []Info, damaged []string, err error) {
	c, err := r.Catalog(ctx)
	if err != nil {
		return nil, nil, err
	}
	for _, s := range c.Damaged {
		if s.Kept != "" {
			s.Name += " (kept as " + s.Kept + ")"
		}
		damaged = append(damaged, s.Name)
	}
	infos = make([]Info, len(c.Snapshots))
	latest, _ := c.Latest()
	forks := c.Forks()
	var foreign []int
	for i, s := range c.Snapshots {
		info := &infos[i]
		*info = Info{
			Name: s.Name, Time: s.Time, Size: s.Size, Revision: s.Revision, EtcdVersion: s.Version, Encrypted: s.Encrypted,
			Generation: catalog.Label(s.Token), Latest: s.Name == latest.Name, Fork: forks[s.Token], Kept: s.Kept, HasFiles: len(s.FileSets()) > 0,
		}
		info.ToRevision, info.To = c.Reach(s)
		if s.Foreign() {
			foreign = append(foreign, i)
		}
	}
	err = wait.Each(ctx, 4*parallelCalls, foreign, func(ctx context.Context, i int) (err error) {
		if infos[i].EtcdVersion, err = r.readMeta(ctx, c.Snapshots[i]); IsRefusal(err) {
			return nil // One damaged file must not hide the other backups.
		}
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	return infos, damaged, nil
}

// Names lists the backups, oldest first, without reading any.
func (r *Repository) Names(ctx context.Context) ([]string, error) {
	c, err := r.Catalog(ctx)
	if err != nil {
		return nil, err
	}
	names := make([]string, len(c.Snapshots))
	for i, s := range c.Snapshots {
		names[i] = s.Name
	}
	return names, nil
}

// Holdings says how far the backups reach, from listings alone. Where there are only
// damaged ones, Newest names one of those: they too show that there was data.
func (r *Repository) Holdings(ctx context.Context) (model.Holdings, error) {
	c, err := r.Catalog(ctx)
	if err != nil {
		return model.Holdings{}, err
	}
	latest, ok := c.Latest()
	h := model.Holdings{Newest: latest.Name, Spans: map[model.Token]model.Span{}}
	if !ok && len(c.Hollow) > 0 {
		h.Newest = c.Hollow[len(c.Hollow)-1]
	} else if !ok && len(c.Damaged) > 0 {
		h.Newest = c.Damaged[len(c.Damaged)-1].Name
	}
	for _, generation := range c.Generations() {
		history := c.History(generation)
		var span model.Span
		span.To, span.Time = c.End(history)
		span.From = span.To
		if run, ok := c.RunAt(history, span.To); ok {
			span.From = run.First - 1
		}
		h.Spans[generation] = span
	}
	return h, nil
}
