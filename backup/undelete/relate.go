package undelete

import (
	"fmt"
	"path"
	"slices"
	"strconv"

	"etcd-manager/internal/kube"
	"etcd-manager/internal/text"
)

// relate ties an item to what it rests on, or says what stands in its way.
func (p *planner) relate(it *item) (obstacle string) {
	rules := []func(*item) string{p.relateContainers, p.relateOwners, p.spareDependents, p.relateClaim, p.relateVolume, p.reserveAddresses}
	if it.action == Remove {
		rules = []func(*item) string{p.spareDependents, p.spareContent, p.spareDisk}
	}
	for _, rule := range rules {
		if obstacle = rule(it); obstacle != "" {
			return obstacle
		}
	}
	return ""
}

// unchanged guards a live object against any write, and surviving against its deletion.
func unchanged(o *Object) Need { return Need{Key: Key(o.Key), Modified: o.ModRevision} }
func surviving(o *Object) Need { return Need{Key: Key(o.Key), Created: o.CreateRevision} }

func (p *planner) relateContainers(it *item) string {
	for _, key := range containers(p.Catalog, it.past.Name) {
		container, put := p.Live[key], p.written(key)
		switch {
		case put != nil && put.past != nil:
			container, it.after = put.past, append(it.after, put)
		case container != nil:
			it.needs = append(it.needs, unchanged(container))
		case p.Past[key] != nil:
			return p.describe(key) + " is gone, and is not put back"
		default:
			continue
		}
		if version := path.Base(it.past.APIVersion); container.Versions != nil && !it.past.Closed && !slices.Contains(container.Versions, version) {
			return fmt.Sprintf("%s no longer has its version %s", p.describe(key), text.Clean(version))
		}
	}
	if it.past.is(namespaces) && it.action == Create {
		it.with = append(it.with, p.fixtures(it)...)
	}
	return ""
}

// fixtures are what controllers make in a namespace the moment that it appears, if those are written too.
func (p *planner) fixtures(namespace *item) (found []*item) {
	name := namespace.object().Name.Name
	for _, key := range []string{keyOf(p.Catalog, "serviceaccounts", name, "default"), keyOf(p.Catalog, "configmaps", name, "kube-root-ca.crt")} {
		if it := p.written(key); it != nil && it.action == namespace.action {
			found = append(found, it)
		}
	}
	return found
}

func isFixture(o *Object) bool {
	return o.is("serviceaccounts") && o.Name.Name == "default" || o.is("configmaps") && o.Name.Name == "kube-root-ca.crt"
}

// relateOwners finds the owners by UID, as the garbage collector does. One is enough for it.
func (p *planner) relateOwners(it *item) string {
	owned := len(it.past.Owners) == 0
	for _, owner := range it.past.Owners {
		put, live := p.pastUIDs[owner.UID], p.liveUIDs[owner.UID]
		switch {
		case put != nil && put != it && put.action.Writes():
			it.after, it.owners, owned = append(it.after, put), append(it.owners, put), true
		case live != nil && !live.Marked && p.written(live.Key) == nil:
			it.needs, owned = append(it.needs, surviving(live)), true
		}
	}
	if owned {
		return ""
	}
	owner := it.past.Owners[0]
	return text.Clean(fmt.Sprintf("its owner, the %s %s, is gone or cannot be opened, so the garbage collector would delete it: put that back", owner.Kind, owner.Name))
}

// spareDependents refuses to take a UID away while something that matters has it for an owner.
func (p *planner) spareDependents(it *item) string {
	if it.live == nil || it.live.UID == "" || it.past != nil && it.past.UID == it.live.UID {
		return ""
	}
	if p.closed[claims] && !it.live.is("secrets", "configmaps") {
		return "it may own a claim that cannot be opened: " + giveConfig
	}
	seen := map[string]bool{it.live.UID: true}
	for queue := []string{it.live.UID}; len(queue) > 0; queue = queue[1:] {
		for _, o := range p.dependents[queue[0]] {
			switch other := p.written(o.Key); {
			case other != nil && other.action == Remove:
				// The collector must not get there first: it would delete a claim in earnest.
				it.after = append(it.after, other)
			case other != nil && !o.is(claims, volumes):
			case transient(p.Catalog, o) == "":
				return fmt.Sprintf("what is there now owns %s, which the garbage collector would delete", p.describe(o.Key))
			case !seen[o.UID]:
				seen[o.UID], queue = true, append(queue, o.UID)
			}
		}
	}
	return ""
}

// addresses are what no two Services may share.
func addresses(d kube.Details) (all []string) {
	for _, ip := range d.ClusterIPs {
		all = append(all, "address "+ip)
	}
	for _, port := range d.NodePorts {
		all = append(all, "node port "+strconv.Itoa(port))
	}
	return all
}

// reserveAddresses stands in for the allocator, which a write to etcd bypasses.
func (p *planner) reserveAddresses(it *item) string {
	wanted := addresses(it.past.Details)
	if len(wanted) > 0 && p.closed[services] {
		return "other Services cannot be opened, so its address may be taken: " + giveConfig
	}
	for _, address := range wanted {
		if holder, taken := p.holders[address]; taken && holder != it.key {
			return fmt.Sprintf("its %s belongs to %s now: take its YAML from the command show, and apply it without that", text.Clean(address), p.describe(holder))
		}
	}
	for _, address := range wanted {
		p.holders[address] = it.key
	}
	return ""
}
