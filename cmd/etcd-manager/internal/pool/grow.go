package pool

import (
	"fmt"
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
			plan.add(specStep(c, want, "the coordinator adds each new member as a learner, then promotes it"))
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
