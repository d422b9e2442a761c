package aws

import (
	"cmp"
	"context"
	"encoding/xml"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"etcd-manager/volumes"
	"etcd-manager/volumes/internal/kit"
)

// mountPrefix is that of kOps' etcd-manager, so that its mounts carry on.
const mountPrefix = "master-"

type volume struct {
	ID          string       `xml:"volumeId"`
	Zone        string       `xml:"availabilityZone"`
	Status      string       `xml:"status"`
	Snapshot    string       `xml:"snapshotId"`
	MultiAttach bool         `xml:"multiAttachEnabled"`
	Attachments []attachment `xml:"attachmentSet>item"`
	Tags        []struct {
		Key   string `xml:"key"`
		Value string `xml:"value"`
	} `xml:"tagSet>item"`
}

type attachment struct {
	Instance            string `xml:"instanceId"`
	Device              string `xml:"device"`
	Status              string `xml:"status"`
	DeleteOnTermination bool   `xml:"deleteOnTermination"`
}

type volumesReply struct {
	XMLName xml.Name `xml:"DescribeVolumesResponse"`
	Volumes []volume `xml:"volumeSet>item"`
	Next    string   `xml:"nextToken"`
}

// List returns the volumes of the whole region that carry every tag.
func (p *provider) List(ctx context.Context, tags []string) (all []volumes.Volume, err error) {
	self, err := p.identify(ctx)
	if err != nil {
		return nil, err
	}
	listed, err := kit.Pages(func(token string) ([]volume, string, error) {
		form := filters(tags)
		form.Set("MaxResults", "500")
		if token != "" {
			form.Set("NextToken", token)
		}
		reply, err := call[volumesReply](ctx, self.ec2, "DescribeVolumes", form)
		return reply.Volumes, reply.Next, err
	})
	for _, raw := range listed {
		// kOps gives root disks the cluster's tags too.
		if raw.isRoot() || raw.Status == "deleting" || raw.Status == "deleted" {
			continue
		}
		if v := p.convert(raw, self.machine); v.Carries(tags) {
			all = append(all, v)
		}
	}
	return all, err
}

// filters select at least the volumes with these tags. They leave out what EC2 might read
// otherwise than we do: a filter's name for the second time, an empty value, a backslash.
func filters(tags []string) url.Values {
	form, used := url.Values{}, map[string]bool{}
	for _, tag := range tags {
		name, value := "tag-key", tag
		if key, rest, ok := strings.Cut(tag, "="); ok {
			name, value = "tag:"+key, rest
		}
		if used[name] || value == "" || strings.Contains(tag, `\`) {
			continue
		}
		used[name] = true
		form.Set(fmt.Sprintf("Filter.%d.Name", len(used)), name)
		form.Set(fmt.Sprintf("Filter.%d.Value.1", len(used)), value)
	}
	return form
}

func (v volume) live() []attachment {
	return slices.DeleteFunc(slices.Clone(v.Attachments), func(a attachment) bool { return a.Status == "detached" })
}

func (v volume) isRoot() bool {
	return slices.ContainsFunc(v.live(), func(a attachment) bool { return a.Device == "/dev/sda1" || a.Device == "/dev/xvda" })
}

func (p *provider) convert(raw volume, self volumes.Machine) volumes.Volume {
	labels := map[string]string{}
	for _, tag := range raw.Tags {
		labels[tag.Key] = tag.Value
	}
	live, member := raw.live(), kit.MemberName(p.opts.Cluster, labels[p.opts.NameTag], raw.ID)
	v := volumes.Volume{
		ID: raw.ID, Name: cmp.Or(labels["Name"], string(member)), Zone: raw.Zone, Tags: kit.Tags(labels), Source: raw.Snapshot,
		Member: member, MountName: mountPrefix + raw.ID, State: volumes.Busy, Shared: raw.MultiAttach || len(live) > 1,
	}
	if len(live) == 0 {
		if raw.Status == "available" {
			v.State = volumes.Free
		}
		return v
	}
	// Of several holders this machine comes first, so that it hears why the volume is refused.
	a := live[max(0, slices.IndexFunc(live, func(a attachment) bool { return a.Instance == self.ID }))]
	v.Holder = a.Instance
	switch a.Status {
	case "attaching":
		v.State = volumes.Attaching
		v.Warning = "if that lasts for minutes, run `aws ec2 detach-volume --force --volume-id " + raw.ID + "`"
	case "attached":
		v.State = volumes.Attached
		if a.Instance == self.ID { // On another machine the name is another disk's here.
			v.Attachment = a.Device
		}
		if a.DeleteOnTermination {
			v.Warning = fmt.Sprintf("volume %s will be deleted with instance %s: set DeleteOnTermination to false in its block device mapping", raw.ID, a.Instance)
		}
	}
	return v
}

// Read finds a volume whatever its tags are.
func (p *provider) Read(ctx context.Context, id string) (volumes.Volume, error) {
	if !isID(id, "vol-") {
		return volumes.Volume{}, fmt.Errorf("%.40q is not the ID of an EBS volume", id)
	}
	self, err := p.identify(ctx)
	if err != nil {
		return volumes.Volume{}, err
	}
	reply, err := call[volumesReply](ctx, self.ec2, "DescribeVolumes", url.Values{"VolumeId.1": {id}})
	i := slices.IndexFunc(reply.Volumes, func(v volume) bool { return v.ID == id })
	switch {
	case kit.Refused(err).Code == "InvalidVolume.NotFound":
		// To the key of another account, or in another region, every volume is not found.
		if _, err := describeInstance(ctx, self.ec2, self.machine.ID); err != nil {
			return volumes.Volume{}, fmt.Errorf("EC2 knows no volume %s, but check that the credentials and the endpoint are those of this instance's account and region: %w", id, err)
		}
	case err != nil:
		return volumes.Volume{}, err
	case i < 0:
		return volumes.Volume{}, fmt.Errorf("EC2 DescribeVolumes: %w: it lacks volume %s", kit.ErrBadReply, id)
	case reply.Volumes[i].Status != "deleted":
		return p.convert(reply.Volumes[i], self.machine), nil
	}
	return volumes.Volume{}, fmt.Errorf("volume %s: %w", id, volumes.ErrDeleted)
}
