package pool

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"etcd-manager/internal/controlfile"
	"etcd-manager/internal/store"
	"etcd-manager/volumes"
)

// Cluster is one etcd cluster, as its daemons are configured.
type Cluster struct {
	Name             string
	Tags             []string
	NameTag, SlotTag string
	FollowsTags      []string
	Store            store.Store
}

// Manager looks at and changes the pools that host some clusters.
type Manager struct {
	cloud    volumes.Pools
	clusters []Cluster
	files    map[string]*controlfile.Files
	progress func(string)

	// poll is the first pause between two looks. Patience is how long a stored
	// status may take to catch up before a refusal stands.
	poll, patience time.Duration
}

// New does no I/O. Progress hears a line whenever there is news.
func New(cloud volumes.Pools, clusters []Cluster, progress func(string)) *Manager {
	m := &Manager{cloud: cloud, files: map[string]*controlfile.Files{}, progress: progress, poll: 200 * time.Millisecond, patience: 45 * time.Second}
	m.clusters = slices.SortedFunc(slices.Values(clusters), func(a, b Cluster) int { return strings.Compare(a.Name, b.Name) })
	for _, c := range clusters {
		m.files[c.Name] = controlfile.New(c.Store)
	}
	return m
}

// observe finds the pools through the holders of the clusters' volumes.
func (m *Manager) observe(ctx context.Context) (state, error) {
	s := state{instances: map[string]volumes.Instance{}}
	var err error
	if s.volumes, err = m.cloud.Volumes(ctx); err != nil {
		return s, err
	}
	if s.journal, err = m.readJournal(ctx); err != nil {
		return s, err
	}
	for _, c := range m.clusters {
		cs, err := m.observeCluster(ctx, c, s.volumes)
		if err != nil {
			return s, err
		}
		s.clusters = append(s.clusters, cs)
		for _, v := range cs.volumes {
			if err := m.addInstance(ctx, &s, v.Holder); err != nil {
				return s, err
			}
		}
	}
	slices.SortFunc(s.pools, func(a, b volumes.Pool) int { return strings.Compare(a.Name+a.ID, b.Name+b.ID) })
	s.now = time.Now()
	return s, nil
}

func (m *Manager) observeCluster(ctx context.Context, c Cluster, all []volumes.PoolVolume) (clusterState, error) {
	cs := clusterState{Cluster: c, volumes: filter(all, func(v volumes.PoolVolume) bool { return v.Carries(c.Tags) })}
	if len(cs.volumes) == 0 {
		return cs, fmt.Errorf("no volume in %s has the tags of cluster %s (%s): check that, and --volume-tag", m.cloud.Where(), c.Name, strings.Join(c.Tags, ", "))
	}
	var err error
	if cs.view, err = m.files[c.Name].Read(ctx); err != nil {
		return cs, fmt.Errorf("reading the store of cluster %s: %w", c.Name, err)
	}
	if cs.status, err = m.files[c.Name].RecentStatus(ctx); err != nil && !errors.Is(err, store.ErrNotFound) {
		return cs, fmt.Errorf("reading the status of cluster %s: %w", c.Name, err)
	}
	return cs, nil
}

// addInstance adds an instance, its pool and that pool's other instances.
func (m *Manager) addInstance(ctx context.Context, s *state, id string) error {
	if _, known := s.instances[id]; known || id == "" {
		return nil
	}
	instance, err := m.cloud.Instance(ctx, id)
	if errors.Is(err, volumes.ErrNoInstance) {
		return nil
	} else if err != nil {
		return err
	}
	s.instances[id] = instance
	if err := m.addPool(ctx, s, instance.Pool); err != nil {
		return err
	}
	if instance.Leaving && instance.Pool != "" && !slices.Contains(s.pool(instance.Pool).Instances, id) {
		delete(s.instances, id) // Its pool no longer counts it.
	}
	return nil
}

func (m *Manager) addPool(ctx context.Context, s *state, id string) error {
	if id == "" || s.pool(id).ID != "" {
		return nil
	}
	p, err := m.cloud.Pool(ctx, id)
	if err != nil {
		return err
	}
	s.pools = append(s.pools, p)
	for _, member := range p.Instances {
		if err := m.addInstance(ctx, s, member); err != nil {
			return err
		}
	}
	return nil
}

// observeFor also covers what a request names, though it may hold no volume.
func (m *Manager) observeFor(ctx context.Context, r Request) (state, error) {
	s, err := m.observe(ctx)
	if err == nil && s.journal.isFor(r) && !s.journal.Done {
		err = m.addPool(ctx, &s, s.journal.Pool)
	}
	if err == nil && r.Instance != "" && len(s.named(r.Instance)) == 0 {
		err = m.addInstance(ctx, &s, strings.ToLower(r.Instance))
	}
	return s, err
}
