package volumes

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// Matches says how a provider's volumes relate to this node.
type Matches struct {
	// Mine are those that this node may take, and Peers the cluster's others.
	Mine, Peers []Volume
	NearMisses  []NearMiss
	// Refused says why some of Mine would not be used after all, and names the fix.
	Refused []error
}

// NearMiss is a volume that was perhaps meant for this node.
type NearMiss struct {
	Volume Volume
	Reason string
}

// Explain shows what Claim would choose from. It changes nothing. Partial
// results come with an error.
func Explain(ctx context.Context, p Provider, o Options) (Matches, error) {
	self, err := p.Self(ctx)
	if err != nil {
		return Matches{}, fmt.Errorf("identifying this machine: %w", err)
	}
	// One listing for each tag finds the volumes that lack any one of them.
	var all []Volume
	tags := Select(p, o.Tags, o.NameTag)
	for _, tag := range tags.Own {
		var some []Volume
		some, err = p.List(ctx, []string{tag})
		all = append(all, some...)
		if err != nil {
			err = fmt.Errorf("listing volumes: %w", err)
			break
		}
	}
	slices.SortStableFunc(all, byName)
	return classify(slices.CompactFunc(all, func(a, b Volume) bool { return a.ID == b.ID }), self, tags), err
}

func classify(all []Volume, self Machine, tags Selection) (m Matches) {
	var others []NearMiss // Normal for peers, and so of interest only if nothing is ours.
	for _, v := range all {
		missing := missingTags(v, tags.Own)
		switch {
		case hasTags(v, tags.Own) && self.reaches(v) && v.Withheld != "" && !self.holds(v):
			m.Peers = append(m.Peers, v)
			others = append(others, NearMiss{v, v.Withheld})
		case hasTags(v, tags.Own) && self.reaches(v):
			m.Mine = append(m.Mine, v)
			if err := checkFit(v); err != nil {
				m.Refused = append(m.Refused, err)
			}
		case hasTags(v, tags.Own):
			m.Peers = append(m.Peers, v)
			others = append(others, NearMiss{v, fmt.Sprintf("it is in zone %s, and this machine is in %s", v.Zone, self.Zone)})
		case hasTags(v, tags.Cluster):
			m.Peers = append(m.Peers, v)
			others = append(others, NearMiss{v, lacks(v, missing[0])})
		case len(missing) == 1 && lookAlike(v, missing[0]) != "":
			m.NearMisses = append(m.NearMisses, NearMiss{v, lacks(v, missing[0])})
		case len(missing) == 1 && len(tags.Own) > 1:
			others = append(others, NearMiss{v, lacks(v, missing[0])})
		}
	}
	if len(m.Mine) == 0 {
		m.NearMisses = append(m.NearMisses, others...)
	}
	return m
}

// lookAlike finds a tag that differs from the wanted one only in case or blanks.
func lookAlike(v Volume, want string) string {
	for _, tag := range v.Tags {
		if strings.EqualFold(strings.Join(strings.Fields(tag), ""), want) {
			return tag
		}
	}
	return ""
}

func lacks(v Volume, want string) string {
	similar := lookAlike(v, want)
	if key := want[:strings.LastIndex(want, "=")+1]; similar == "" && key != "" {
		if i := slices.IndexFunc(v.Tags, func(tag string) bool { return strings.HasPrefix(tag, key) }); i >= 0 {
			similar = v.Tags[i]
		}
	}
	if similar != "" {
		return fmt.Sprintf("it has the tag %q, not %q", similar, want)
	}
	return fmt.Sprintf("it lacks the tag %q", want)
}
