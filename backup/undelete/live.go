package undelete

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"etcd-manager/backup/history"
	"etcd-manager/internal/kube"
	"etcd-manager/internal/text"
)

// readLive adds the keys that bear on the past versions, as they are now.
func (g *gatherer) readLive(ctx context.Context) error {
	f := &g.facts
	owners := map[string]bool{}
	for _, o := range f.Past {
		for _, owner := range o.Owners {
			owners[owner.UID] = true
		}
	}
	undone := func(key string) bool { _, ok := f.Undone[key]; return ok }
	near := g.nearness()
	filter := history.Filter{Reduce: func(key string, value []byte, _ bool) []byte {
		if near(key) {
			return value
		}
		return sealOnly(key, value, false)
	}}
	err := g.Timeline.Keys(ctx, g.Now, filter, func(e history.Entry) error {
		g.stamp(e)
		if err := g.checkPrefix(e.Key); err != nil {
			return err
		}
		if name, isObject := g.Catalog.Parse(e.Key); isObject && e.ModRevision > f.NewestOf[name.Resource].Revision {
			seal, _ := kube.SealOf(e.Value)
			f.NewestOf[name.Resource] = Stamp{seal, e.ModRevision}
		}
		if !near(e.Key) {
			return nil
		}
		o := g.object(&e)
		if undone(e.Key) {
			o.Essence = g.essence(&e)
		}
		if f.Past[e.Key] != nil || undone(e.Key) || o.is(namespaces, definitions, volumes, claims, services) || owners[o.UID] ||
			len(o.Owners) > 0 && (f.Overwrite || f.Undone != nil) || slices.ContainsFunc(containers(g.Catalog, o.Name), undone) {
			f.Live[e.Key] = o
		}
		return nil
	})
	if err != nil {
		return err
	}
	return g.readSeals(ctx)
}

// checkPrefix fails if a key shows that what was taken for plain data is a cluster's objects, which none of the rules would guard.
func (g *gatherer) checkPrefix(key string) error {
	prefix, found := kube.PrefixOf(key)
	if !found {
		return nil
	}
	other := kube.NewCatalog(prefix)
	if other.Prefix() == g.Catalog.Prefix() {
		return nil
	}
	for key, o := range g.facts.Past {
		if _, isObject := other.Parse(key); isObject && o.Name.Name == "" {
			return fmt.Errorf("these keys are Kubernetes' objects, under another prefix: add --etcd-prefix %s", text.ShellQuote(text.Clean(prefix)))
		}
	}
	return nil
}

// nearness tells by a key alone whether it may bear on the plan. Owners and dependents share
// a namespace, unless the owner has none.
func (g *gatherer) nearness() func(key string) bool {
	f := &g.facts
	keys, within, everywhere := map[string]bool{}, map[string]bool{"": true}, false
	for _, key := range slices.Concat(slices.Collect(maps.Keys(f.Past)), slices.Collect(maps.Keys(f.Undone))) {
		name, isObject := g.Catalog.Parse(key)
		keys[key], within[name.Namespace] = true, true
		_, undone := f.Undone[key]
		mayLoseUID := undone || f.Overwrite && f.Past[key].Role >= Selected
		everywhere = everywhere || isObject && name.Namespace == "" && mayLoseUID
	}
	return func(key string) bool {
		name, isObject := g.Catalog.Parse(key)
		return keys[key] || isObject && (everywhere || within[name.Namespace] || (&Object{Name: name}).is(claims, services))
	}
}

// sealOnly cuts a value down to what says how it is encrypted.
func sealOnly(_ string, value []byte, _ bool) []byte {
	const sealLength = 512
	if _, sealed := kube.SealOf(value); !sealed {
		return nil
	}
	return value[:min(len(value), sealLength)]
}

func (g *gatherer) stamp(e history.Entry) {
	if seal, sealed := kube.SealOf(e.Value); sealed && e.ModRevision > g.facts.Newest.Revision {
		g.facts.Newest = Stamp{seal, e.ModRevision}
	}
}

// readSeals looks in the log for an encrypted value that is newer than any in etcd.
func (g *gatherer) readSeals(ctx context.Context) error {
	if !slices.ContainsFunc(slices.Collect(maps.Values(g.facts.Past)), func(o *Object) bool { return o.Closed }) {
		return nil
	}
	for _, span := range g.Timeline.Back(g.Now) {
		if span.To.Revision <= g.facts.Newest.Revision || g.Timeline.After(g.Timeline.Unbroken(g.Now), span.From) {
			break
		}
		err := g.Timeline.ChangesByKey(ctx, span, history.Filter{Reduce: sealOnly}, func(c history.Change) error {
			for _, e := range []*history.Entry{c.Before, c.After} {
				if e != nil {
					g.stamp(*e)
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
