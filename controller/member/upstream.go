package member

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"net/url"
	"os"
	"slices"

	"etcd-manager/internal/etcd"
	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/kopsstate"
	"etcd-manager/internal/model"
)

// adoptUpstream adopts data that kOps' etcd-manager made since we last ran.
// Its state file counts only as far as the data bears it out, since it may be
// cut short, or one write behind ours.
func (m *Member) adoptUpstream(s model.State) (model.State, error) {
	m.upstream, _ = m.dir.readUpstream()
	theirs, _ := kopsstate.Decode(m.upstream)
	tokens, err := m.dir.generations(s)
	if err != nil {
		return s, fmt.Errorf("looking for etcd's data: %w", err)
	}
	token := theirs.Token
	if !slices.Contains(tokens, token) {
		if len(tokens) != 1 || s.Membership != nil || s.Founding() || tokens[0].Validate() != nil {
			return s, nil
		}
		token, theirs = tokens[0], kopsstate.State{}
	}
	if s.Membership != nil && s.Membership.Token == token {
		if membership := *s.Membership; theirs.EtcdVersion.CompareMinor(membership.Version) > 0 && theirs.EtcdVersion.CompareMinor(membership.Ran.Actual) > 0 {
			membership.Version, membership.Ran = theirs.EtcdVersion, model.Binary{}
			s.Membership = &membership
		}
		return s, nil
	}

	membership := model.Membership{Token: token, Version: theirs.EtcdVersion, Started: true}
	if membership.Version.IsZero() {
		stored, err := etcd.StorageVersion(m.dir.data(token))
		if err != nil {
			return s, fmt.Errorf("finding the etcd version of %s: %w", m.dir.data(token), err)
		}
		membership.Version = cmp.Or(stored, model.Version{Major: 3, Minor: 5})
	}
	for _, n := range theirs.Nodes {
		membership.Initial = append(membership.Initial, model.EtcdMember{Name: n.Name, PeerURLs: n.PeerURLs, ClientURLs: n.ClientURLs})
	}
	if lineage := s.Known.Generation.Lineage(); !slices.Contains(lineage, token) {
		s.Known = model.Outcome{Generation: &model.Generation{Token: token, Ancestors: lineage, Origin: model.FromUpstream}}
		s.Roster, s.Seen = model.Roster{}, nil
	}
	s.Disk, s.Membership, s.Vote, s.Fault = model.DiskID(randomID()), &membership, nil, ""
	m.log().Info("Adopting the data in the directory", "generation", token, "etcdVersion", membership.Version)
	return s, nil
}

// writeUpstream keeps kOps' state file current, so that going back stays possible.
func (m *Member) writeUpstream() error {
	m.mu.Lock()
	state, membership, members := m.state, m.state.Membership, m.members
	m.mu.Unlock()
	var theirs kopsstate.State
	if membership != nil {
		version := upstreamVersion(*membership)
		if members == nil {
			if old, err := kopsstate.Decode(m.upstream); err == nil && old.Token == membership.Token && old.EtcdVersion == version {
				return nil
			}
			members = membership.Initial
		}
		theirs = kopsstate.State{Token: membership.Token, EtcdVersion: version}
		for _, member := range members {
			if member.Name != "" {
				theirs.Nodes = append(theirs.Nodes, m.upstreamNode(member))
			}
		}
	} else if m.dir.hasData() {
		return nil
	}
	data := theirs.Encode()
	if bytes.Equal(data, m.upstream) {
		return nil
	}
	if old, err := m.dir.readUpstream(); err != nil || !isUpstreamState(old, state.Known.Generation.Lineage()) {
		m.log().Error(err, "Leaving a file alone that is not a member's. To go back to kOps' etcd-manager, move it away and restart", "file", m.dir.upstreamState())
	} else if err := fsutil.WriteFile(m.dir.upstreamState(), data, 0o644); err != nil {
		return err
	}
	m.upstream = data
	if membership == nil {
		return nil
	}
	if err := os.Remove(m.dir.createOrder()); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// upstreamVersion names the folder of the etcd that ran. kOps' etcd-manager takes no
// other patch release, and a version that was read from the data has no patch at all.
func upstreamVersion(membership model.Membership) model.Version {
	if !membership.Ran.BuiltIn() && membership.Ran.Nominal.CompareMinor(membership.Version) == 0 {
		return membership.Ran.Nominal
	}
	return membership.Version
}

func (m *Member) upstreamNode(member model.EtcdMember) kopsstate.Node {
	address := m.opts.Location.Address
	for _, peerURL := range member.PeerURLs {
		if u, err := url.Parse(peerURL); err == nil {
			if a, err := netip.ParseAddr(u.Hostname()); err == nil {
				address = a
			}
		}
	}
	urls := m.opts.URLs(member.Name, address)
	node := kopsstate.Node{Name: member.Name, PeerURLs: member.PeerURLs, ClientURLs: member.ClientURLs, QuarantineURLs: urls.Quarantine, TLS: !m.opts.EtcdInsecure}
	if len(node.ClientURLs) == 0 {
		node.ClientURLs = urls.Client
	}
	return node
}
