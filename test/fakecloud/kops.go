package fakecloud

import (
	"fmt"
	"strings"
)

// Seat is one member of one etcd cluster, as kOps sees it.
type Seat struct {
	Cluster string // The Kubernetes cluster, such as demo.k8s.local.
	Role    string // The etcd cluster: main, events, cilium or leases.
	Member  string // Such as etcd-1.
	Group   string // The instance group.
}

// NewSeat is the seat of the member etcd-N in a group.
func NewSeat(cluster, role string, n int, group string) Seat {
	return Seat{Cluster: cluster, Role: role, Member: fmt.Sprint("etcd-", n), Group: group}
}

// Layout is what kOps makes for a seat on one cloud.
type Layout struct {
	// Volume has the name and the tags, ready for AddVolume.
	Volume Volume
	// VolumeTags and NameTag are the values of --volume-tag and --volume-name-tag.
	// VolumeTags depend only on the seat's cluster and role, and NameTag also on its group.
	VolumeTags []string
	NameTag    string
	// MachineTags are those of the member's machine, where they matter.
	MachineTags []string
}

// ClusterName is the --cluster-name of a role.
func ClusterName(role string) string {
	if role == "main" {
		return "etcd"
	}
	return "etcd-" + role
}

// VolumeName is what kOps calls the seat's volume on most clouds.
func (s Seat) VolumeName() string { return s.Member + ".etcd-" + s.Role + "." + s.Cluster }

// NameValue is the value of a name tag that names the member.
func (s Seat) NameValue() string { return s.Member + "/etcd-1,etcd-2,etcd-3" }

// GroupLayout is the layout of a cloud whose name tag is the instance group's.
func (s Seat) GroupLayout(tag func(key, value string) string) Layout {
	cluster, role, plane, group := tag("cluster", s.Cluster), tag("etcd", s.Role), tag("role", "ControlPlane"), tag("instance-group", s.Group)
	return Layout{
		Volume:     Volume{Name: s.Member + "-" + s.Role, Tags: []string{group, cluster, role, plane}},
		VolumeTags: []string{cluster, role, plane}, NameTag: group,
	}
}

// MemberFromTag is the name that the tag PREFIX+ROLE gives, or else the fallback.
func (v Volume) MemberFromTag(prefix, fallback string) string {
	for key, value := range v.Labels() {
		if role, ok := strings.CutPrefix(key, prefix); ok && value != "" {
			own, _, _ := strings.Cut(value, "/")
			return ClusterName(role) + "-" + own
		}
	}
	return fallback
}
