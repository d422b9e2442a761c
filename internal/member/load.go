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
	"etcd-manager/internal/model"
	"etcd-manager/internal/upstream"
)

// record is the file etcd-manager/member.json.
type record struct {
	Cluster string `json:"cluster"`
	model.State
}

// ErrForeign means that the directory is not ours to touch.
var ErrForeign = errors.New("it is left untouched")

// load reads our state, squares it with kOps' and with the data that is there,
// and counts this boot.
func (m *Member) load() error {
	state, damaged, err := m.readRecord()
	if err != nil {
		return err
	}
	if plain, _ := etcd.HasData(string(m.dir)); plain {
		return fmt.Errorf("%s holds the data of a plain etcd, and %w: use an empty directory, and bring the data in with `etcd-manager import-backup`", m.dir, ErrForeign)
	}
	stored := state
	if state, err = m.squareWithUpstream(state); err != nil {
		return err
	}
	// Either may have forgotten a promise or a vote, so neither serves again.
	if damaged || m.opts.Cloned {
		fault := model.FaultCorrupt
		if m.opts.Cloned {
			fault = model.FaultCloned
		}
		state.Vote = nil
		state, _ = state.Apply(model.Step{Kind: model.StepCondemn, Fault: fault}, model.DiskID(randomID()))
	}
	m.stage.held = m.dir.staged()
	m.bootBeat = state.Beat
	next := state
	next.Beat++
	err = m.save(next)
	if err != nil && stored.Beat > 0 && state.Seat == stored.Seat && state.Disk == stored.Disk {
		// A full disk must not keep a member from starting as what it was.
		m.adopt(state)
		m.warn("state", err)
		return nil
	}
	return err
}

func (m *Member) readRecord() (state model.State, damaged bool, err error) {
	fresh := model.State{Disk: model.DiskID(randomID())}
	data, err := fsutil.ReadFile(m.dir.state(), 1<<20)
	if errors.Is(err, fs.ErrNotExist) {
		return fresh, false, nil
	} else if err != nil {
		return state, false, fmt.Errorf("reading the member's state: %w", err)
	}
	r, err := fsutil.DecodeJSON[record](m.dir.state(), data)
	var newer *model.NewerFormatError
	switch {
	case errors.As(err, &newer):
		return state, false, fmt.Errorf("%w; %w", err, ErrForeign)
	case err != nil || r.Disk == "" || validTokens(r.State) != nil:
		m.log().Error(err, "The member's state is damaged, so its data will not serve again", "file", m.dir.state())
		return fresh, true, fsutil.WriteFile(m.dir.state()+".damaged", data, 0o600)
	case r.Cluster != m.opts.Config.Name:
		return state, false, fmt.Errorf("%s belongs to the cluster %q, not to %q, and %w: check --cluster-name and --data-dir or the volume tags", m.dir, r.Cluster, m.opts.Config.Name, ErrForeign)
	}
	return r.State, false, nil
}

// squareWithUpstream adopts data that kOps' etcd-manager made since we last ran.
// Its state file counts only as far as the data bears it out, since it may be
// cut short, or one write behind ours.
func (m *Member) squareWithUpstream(s model.State) (model.State, error) {
	m.upstream, _ = fsutil.ReadFile(m.dir.upstreamState(), upstream.MaxSize)
	theirs, _ := upstream.Decode(m.upstream)
	tokens, err := m.dir.generations()
	if err != nil {
		return s, fmt.Errorf("looking for etcd's data: %w", err)
	}
	token := theirs.Token
	if !slices.Contains(tokens, token) {
		if len(tokens) != 1 || s.Seat != nil || s.Founding() || tokens[0].Validate() != nil {
			return s, nil
		}
		token, theirs = tokens[0], upstream.State{}
	}
	if s.Seat != nil && s.Seat.Token == token {
		if seat := *s.Seat; theirs.EtcdVersion.CompareMinor(seat.Version) > 0 && theirs.EtcdVersion.CompareMinor(seat.Ran.Actual) > 0 {
			seat.Version, seat.Ran = theirs.EtcdVersion, model.Binary{}
			s.Seat = &seat
		}
		return s, nil
	}

	seat := model.Seat{Token: token, Version: theirs.EtcdVersion, Started: true}
	if seat.Version.IsZero() {
		stored, err := etcd.StorageVersion(m.dir.data(token))
		if err != nil {
			return s, fmt.Errorf("finding the etcd version of %s: %w", m.dir.data(token), err)
		}
		seat.Version = cmp.Or(stored, model.Version{Major: 3, Minor: 5})
	}
	for _, n := range theirs.Nodes {
		seat.Initial = append(seat.Initial, model.EtcdMember{Name: n.Name, PeerURLs: n.PeerURLs, ClientURLs: n.ClientURLs})
	}
	if lineage := s.Known.Generation.Lineage(); !slices.Contains(lineage, token) {
		s.Known = model.Outcome{Generation: &model.Generation{Token: token, Ancestors: lineage, Origin: model.FromUpstream}}
		s.Roster, s.Seen = model.Roster{}, nil
	}
	s.Disk, s.Seat, s.Vote, s.Fault = model.DiskID(randomID()), &seat, nil, ""
	m.log().Info("Adopting the data in the directory", "generation", token, "etcdVersion", seat.Version)
	return s, nil
}

// writeUpstream keeps kOps' state file current, so that going back stays possible.
func (m *Member) writeUpstream() error {
	m.mu.Lock()
	seat, members := m.state.Seat, m.members
	m.mu.Unlock()
	var theirs upstream.State
	if seat != nil {
		version := upstreamVersion(*seat)
		if members == nil {
			if old, err := upstream.Decode(m.upstream); err == nil && old.Token == seat.Token && old.EtcdVersion == version {
				return nil
			}
			members = seat.Initial
		}
		theirs = upstream.State{Token: seat.Token, EtcdVersion: version}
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
	if err := fsutil.WriteFile(m.dir.upstreamState(), data, 0o644); err != nil {
		return err
	}
	m.upstream = data
	if seat == nil {
		return nil
	}
	if err := os.Remove(m.dir.createOrder()); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// upstreamVersion names the folder of the etcd that ran. kOps' etcd-manager takes no
// other patch release, and a version that was read from the data has no patch at all.
func upstreamVersion(seat model.Seat) model.Version {
	if !seat.Ran.BuiltIn() && seat.Ran.Nominal.CompareMinor(seat.Version) == 0 {
		return seat.Ran.Nominal
	}
	return seat.Version
}

func (m *Member) upstreamNode(member model.EtcdMember) upstream.Node {
	address := m.opts.Location.Address
	for _, peerURL := range member.PeerURLs {
		if u, err := url.Parse(peerURL); err == nil {
			if a, err := netip.ParseAddr(u.Hostname()); err == nil {
				address = a
			}
		}
	}
	urls := m.opts.Config.URLs(member.Name, address)
	node := upstream.Node{Name: member.Name, PeerURLs: member.PeerURLs, ClientURLs: member.ClientURLs, QuarantineURLs: urls.Quarantine, TLS: !m.opts.Config.EtcdInsecure}
	if len(node.ClientURLs) == 0 {
		node.ClientURLs = urls.Client
	}
	return node
}

func sameMembers(a, b []model.EtcdMember) bool {
	return slices.EqualFunc(a, b, func(x, y model.EtcdMember) bool {
		return x.ID == y.ID && x.Name == y.Name && slices.Equal(x.PeerURLs, y.PeerURLs) && slices.Equal(x.ClientURLs, y.ClientURLs)
	})
}
