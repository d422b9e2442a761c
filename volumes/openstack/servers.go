package openstack

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"

	"etcd-manager/volumes"
	"etcd-manager/volumes/internal/kit"
)

type server struct {
	ID, Name  string
	Project   string `json:"tenant_id"`
	Zone      string `json:"OS-EXT-AZ:availability_zone"`
	Addresses map[string][]struct {
		Addr string
		Type string `json:"OS-EXT-IPS:type"`
	}
}

func (p *provider) server(ctx context.Context, id string) (server, error) {
	if !isUUID(id) {
		return server{}, fmt.Errorf("%.40q is not the ID of an OpenStack server", id)
	}
	reply, err := call[struct{ Server server }](ctx, p, nova(), kit.Request{Operation: getServer, Path: "/servers/" + id})
	if err == nil && reply.Server.ID != id {
		err = fmt.Errorf("%w: it is not about server %s", kit.ErrBadReply, id)
	}
	return reply.Server, err
}

// ownServer also proves that the login is for this server's project and region. With
// any other, the cluster's volumes would all seem to be gone.
func (p *provider) ownServer(ctx context.Context) (server, error) {
	self, err := p.identify(ctx)
	if err != nil {
		return server{}, err
	}
	login, err := p.session.Get(ctx)
	if err != nil {
		return server{}, err
	}
	own, err := p.server(ctx, self.ID)
	project := cmp.Or(own.Project, self.Project)
	if kit.Refused(err).Status == http.StatusNotFound || err == nil && project != login.Project {
		return server{}, fmt.Errorf("this server, %s, is not in the project %.40q or not in its region: correct them in %s", self.ID, login.Project, login.Credentials.Source)
	}
	return own, err
}

// Self asks Nova for the zone, since the metadata has only the one that was asked for at boot.
// A claim starts here, so the next lookup of this server's address is a fresh one.
func (p *provider) Self(ctx context.Context) (volumes.Machine, error) {
	own, err := p.ownServer(ctx)
	if err != nil {
		return volumes.Machine{}, err
	}
	if p.ignoreVolumeZone {
		own.Zone = ""
	}
	p.addresses.Forget(own.ID)
	return volumes.Machine{ID: own.ID, Name: own.Name, Zone: own.Zone}, nil
}

// Address is the one that kOps' etcd-manager chooses: the first fixed one, by the name of its network.
func (p *provider) Address(ctx context.Context, m volumes.Machine) (netip.Addr, error) {
	return p.addresses.Get(ctx, m.ID, func() (netip.Addr, error) {
		s, err := p.server(ctx, m.ID)
		if err != nil {
			return netip.Addr{}, err
		}
		return s.address(p.opts)
	})
}

func (s server) address(o volumes.Settings) (netip.Addr, error) {
	networks := slices.Sorted(maps.Keys(s.Addresses))
	if o.PrivateNetwork != "" {
		networks = []string{o.PrivateNetwork}
	}
	for _, network := range networks {
		for _, ip := range s.Addresses[network] {
			if address, err := netip.ParseAddr(ip.Addr); err == nil && ip.Type == "fixed" && o.NetworkCIDR.Allow(address) {
				return address, nil
			}
		}
	}
	return netip.Addr{}, fmt.Errorf("%w: server %s has no fixed IP%s on the networks %.80q; give it a port there, or correct --network-cidr and --private-network",
		volumes.ErrNoAddress, s.ID, o.NetworkCIDR.Within(), networks)
}

// attachment is Nova's record of a volume on a server.
type attachment struct {
	Volume string `json:"volumeId"`
}

func attachmentsPath(server string) string { return "/servers/" + server + "/os-volume_attachments" }

// Attach is answered before it is done, and may then fail without a word.
func (p *provider) Attach(ctx context.Context, v volumes.Volume) error {
	self, err := p.identify(ctx)
	if err != nil {
		return err
	}
	_, err = call[struct{}](ctx, p, nova(), kit.Request{
		Operation: attachVolume, Method: http.MethodPost, Path: attachmentsPath(self.ID), Once: true,
		JSON: map[string]attachment{"volumeAttachment": {v.ID}},
	})
	if kit.Refused(err).Status/100 != 4 {
		p.asked.Store(v.ID)
	}
	return err
}

// findClaims gives this server those of the volumes that it is attaching. Cinder names a
// holder only once that is done, so until then only Nova knows.
func (p *provider) findClaims(ctx context.Context, all []volumes.Volume) error {
	unclaimed := func(v volumes.Volume) bool { return v.State == volumes.Attaching && v.Holder == "" }
	if !slices.ContainsFunc(all, unclaimed) {
		return nil
	}
	self, err := p.identify(ctx)
	var reply struct{ VolumeAttachments []attachment }
	if err == nil {
		reply, err = call[struct{ VolumeAttachments []attachment }](ctx, p, nova(), kit.Request{Operation: listAttachments, Path: attachmentsPath(self.ID)})
	}
	switch status := kit.Refused(err).Status; {
	case status == http.StatusForbidden, status == http.StatusNotFound:
		// kOps' etcd-manager never makes this call, so it may not be granted. To take our own
		// request for the one under way only makes us wait: a volume is used once Cinder names its holder.
		asked, _ := p.asked.Load().(string)
		reply.VolumeAttachments, err = []attachment{{asked}}, nil
	case err == nil && reply.VolumeAttachments == nil:
		err = fmt.Errorf("%w: it lists no attachments", kit.ErrBadReply)
	}
	for i, v := range all {
		if unclaimed(v) && slices.Contains(reply.VolumeAttachments, attachment{v.ID}) {
			all[i].Holder = self.ID
		} else if unclaimed(v) {
			all[i].State = volumes.Busy
		}
	}
	return err
}
