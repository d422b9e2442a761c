package pool

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"etcd-manager/internal/model"
	"etcd-manager/internal/text"
	"etcd-manager/volumes"
)

// grow makes the volumes first, so that each new instance finds a whole slot.
func (plan *Plan) grow(s state) error {
	p, size := plan.Pool, plan.request.Size
	if err := s.checkNoRemoval(); err != nil {
		return err
	}
	if err := plan.addVolumes(s); err != nil {
		return err
	}
	if size > p.Size {
		plan.add(growStep(p, size, "each new instance takes a free slot"))
	}
	var waits []Step
	for _, c := range s.clusters {
		want := s.outside(c, p) + size
		if err := (model.Spec{MemberCount: want}).Validate(); err != nil {
			return fmt.Errorf("cluster %s also has members outside the pool: %w", c.Name, err)
		}
		if c.view.Spec.MemberCount < want {
			plan.noteCount(c, want)
			plan.add(specStep(c, want, "the cluster adds each new member as a learner, then promotes it"))
		}
		if count(s.members(c), member.serves) < want {
			waits = append(waits, Step{
				kind: awaitVoters, cluster: c.Name, count: want,
				Action: fmt.Sprintf("wait for %s in cluster %s", text.Count(want, "healthy voter"), c.Name), Reason: "only a voter adds to what the cluster survives",
			})
		}
	}
	plan.Steps = append(plan.Steps, waits...)
	if s.checkOtherClusters(p.Instances) != nil {
		plan.Notes = append(plan.Notes, "the pool seems to host another etcd cluster, which will not grow: pass a --config that lists every cluster")
	}
	return nil
}

func (plan *Plan) addVolumes(s state) error {
	missing, err := s.missingVolumes(plan.Pool, plan.request.Size)
	if err != nil || len(missing) == 0 {
		return err
	}
	var names []string
	for _, v := range missing {
		names = append(names, v.Name)
		plan.add(Step{
			kind: createVolume, volume: v,
			Action: fmt.Sprintf("create volume %s (%d GiB; %s)", v.Name, v.GiB, strings.Join(labelList(v), ", ")),
			Reason: fmt.Sprintf("%d instances need %[1]d slots", plan.request.Size),
		})
	}
	if !plan.request.CreateVolumes {
		return fmt.Errorf("%d instances need %s (%s): add --create-volumes, or create them yourself", plan.request.Size, text.Count(len(missing), "more volume"), strings.Join(names, ", "))
	}
	return nil
}

func growStep(p volumes.Pool, size int, why string) Step {
	return Step{kind: growPool, count: size, Action: fmt.Sprintf("grow %s %s to %s", p.Kind, p.Name, text.Count(size, "instance")), Reason: why}
}

func specStep(c clusterState, members int, why string) Step {
	return Step{
		kind: setSpec, cluster: c.Name, count: members, Reason: why,
		Action: fmt.Sprintf("change the member count of cluster %s from %d to %d", c.Name, c.view.Spec.MemberCount, members),
	}
}

func clusterWord(name string) string { return first(volumes.NameWords(name), volumes.IsClusterWord) }

func (c Cluster) slotKey() string { return volumes.SlotKey(c.SlotTag) }

// slotOf goes by the labels, which a volume has even before it is made.
func (c Cluster) slotOf(v volumes.PoolVolume) string {
	return volumes.Slot(v.Name, labelList(v), c.SlotTag)
}

// labelList is the labels as key=value, in order.
func labelList(v volumes.PoolVolume) (labels []string) {
	for key, value := range v.Labels {
		labels = append(labels, key+"="+value)
	}
	slices.Sort(labels)
	return labels
}

// slot is the volumes that go to one instance, by cluster name.
type slot struct {
	key     string
	volumes map[string]volumes.PoolVolume
	held    int
}

// slots lists the pool's slots, those in use first and then the whole ones.
func (s state) slots(p volumes.Pool) ([]*slot, error) {
	var slots []*slot
	for _, c := range s.clusters {
		for _, v := range filter(c.volumes, func(v volumes.PoolVolume) bool { return s.belongs(c, v, p) }) {
			key := c.slotOf(v)
			if len(s.clusters) == 1 && key == "" {
				key = v.ID
			}
			sl := first(slots, func(sl *slot) bool { return sl.key == key })
			if sl == nil {
				sl = &slot{key: key, volumes: map[string]volumes.PoolVolume{}}
				slots = append(slots, sl)
			}
			if other, taken := sl.volumes[c.Name]; taken {
				return nil, fmt.Errorf("volumes %s and %s of cluster %s are in the same slot: give each a name or --volume-slot-tag of its own", other.ID, v.ID, c.Name)
			}
			sl.volumes[c.Name] = v
			if v.Holder != "" {
				sl.held++
			}
		}
	}
	slices.SortFunc(slots, func(a, b *slot) int {
		return cmp.Or(cmp.Compare(b.held, a.held), cmp.Compare(len(b.volumes), len(a.volumes)), cmp.Compare(a.key, b.key))
	})
	return slots, nil
}

// missingVolumes designs what it takes to have n whole slots, after the pattern
// of an existing one. It finishes half slots before it begins others.
func (s state) missingVolumes(p volumes.Pool, n int) (missing []volumes.PoolVolume, err error) {
	slots, err := s.slots(p)
	if err != nil {
		return nil, err
	}
	pattern := first(slots, func(sl *slot) bool { return len(sl.volumes) == len(s.clusters) })
	if pattern == nil {
		return nil, fmt.Errorf("no volumes of %s %s pair up: give each pair names that differ only in the words main and events, or the same --volume-slot-tag", p.Kind, p.Name)
	}
	for _, sl := range slots[:min(n, len(slots))] {
		more, err := s.complete(sl, pattern)
		if err != nil {
			return nil, err
		}
		missing = append(missing, more...)
	}
	for number, have := 1, len(slots); have < n; number++ {
		var fresh []volumes.PoolVolume
		for _, c := range s.clusters {
			like := pattern.volumes[c.Name]
			if v := c.design(like, renumber(like.Name, number), strconv.Itoa(number)); !c.clashes(v) {
				fresh = append(fresh, v)
			}
		}
		if len(fresh) == len(s.clusters) {
			missing, have = append(missing, fresh...), have+1
		}
	}
	return missing, nil
}

// complete designs the partners that a slot lacks.
func (s state) complete(sl, pattern *slot) (missing []volumes.PoolVolume, err error) {
	owner := first(s.clusters, func(c clusterState) bool { return sl.volumes[c.Name].ID != "" })
	sibling := sl.volumes[owner.Name]
	for _, c := range s.clusters {
		if _, ok := sl.volumes[c.Name]; ok {
			continue
		}
		like, value := pattern.volumes[c.Name], sibling.Labels[c.slotKey()]
		name := like.Name + "-" + value
		if word := clusterWord(like.Name); word != "" && clusterWord(sibling.Name) != "" {
			name = volumes.ReplaceWord(sibling.Name, volumes.IsClusterWord, word)
		}
		v := c.design(like, name, value)
		if c.slotOf(v) != sl.key || c.clashes(v) {
			return nil, fmt.Errorf("volume %s (%s) has no partner in cluster %s, and none can be named for it: create one yourself", sibling.Name, sibling.ID, c.Name)
		}
		missing = append(missing, v)
	}
	return missing, nil
}

// design copies every label, so that whatever selects the pattern selects the copy.
func (c clusterState) design(like volumes.PoolVolume, name, slotValue string) volumes.PoolVolume {
	v := volumes.PoolVolume{Labels: maps.Clone(like.Labels), GiB: like.GiB}
	v.Name, v.Tags = name, c.Tags
	if _, ok := v.Labels[c.slotKey()]; ok && c.SlotTag != "" {
		v.Labels[c.slotKey()] = slotValue
	}
	return v
}

func (c clusterState) clashes(v volumes.PoolVolume) bool {
	return slices.ContainsFunc(c.volumes, func(o volumes.PoolVolume) bool {
		return o.Name == v.Name || c.mayTake(o) && c.slotOf(o) == c.slotOf(v)
	})
}

// renumber turns etcd-1-main into etcd-4-main, and etcd-a-main into etcd-a-main-4.
func renumber(name string, n int) string {
	isNumber := func(word string) bool { return strings.Trim(word, "0123456789") == "" }
	if !slices.ContainsFunc(volumes.NameWords(name), isNumber) {
		return name + "-" + strconv.Itoa(n)
	}
	return volumes.ReplaceWord(name, isNumber, strconv.Itoa(n))
}
