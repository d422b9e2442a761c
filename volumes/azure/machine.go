package azure

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"etcd-manager/volumes"
	"etcd-manager/volumes/internal/kit"
)

// machineRef names a machine. It is all in lower case, since Azure's IDs vary in case.
type machineRef struct {
	group string
	set   string // Empty for a machine that stands alone, as those of a flexible scale set do.
	name  string // In a set, the instance's number.
}

func newRef(group, set, name string) machineRef {
	if set != "" {
		// A disk and the metadata say SET_3, where calls take 3.
		name = name[strings.LastIndex(name, "_")+1:]
	}
	return machineRef{strings.ToLower(group), strings.ToLower(set), strings.ToLower(name)}
}

// parseResourceID finds the machine in a resource's ID, which alternates kinds and names.
func parseResourceID(id string) (ref machineRef, ok bool) {
	names, parts := map[string]string{}, strings.Split(strings.ToLower(strings.Trim(id, "/")), "/")
	for i := 0; i+1 < len(parts); i += 2 {
		names[parts[i]] = parts[i+1]
	}
	ref = newRef(names["resourcegroups"], names["virtualmachinescalesets"], names["virtualmachines"])
	return ref, ref.group != "" && ref.name != ""
}

// String is the machine's ID: GROUP/SET/NUMBER, or GROUP/NAME.
func (m machineRef) String() string {
	return strings.Replace(m.group+"/"+m.set+"/"+m.name, "//", "/", 1)
}

func parseMachineID(id string) (machineRef, error) {
	switch parts := strings.Split(id, "/"); len(parts) {
	case 2:
		return machineRef{group: parts[0], name: parts[1]}, nil
	case 3:
		return machineRef{parts[0], parts[1], parts[2]}, nil
	}
	return machineRef{}, fmt.Errorf("%.200q is not the ID of a virtual machine", id)
}

// compute is the path under which a group's disks and machines lie.
func (id *identity) compute(group string) string {
	return id.subscription + "/resourceGroups/" + url.PathEscape(group) + "/providers/Microsoft.Compute"
}

func (id *identity) machinePath(m machineRef) string {
	path := id.compute(m.group)
	if m.set != "" {
		path += "/virtualMachineScaleSets/" + url.PathEscape(m.set)
	}
	return path + "/virtualMachines/" + url.PathEscape(m.name)
}

// zoneName is kOps' name for a zone, such as eastus-1, or the region's if there is no zone.
func zoneName(location, zone string) string {
	return strings.TrimSuffix(strings.ToLower(location)+"-"+zone, "-")
}

type metadata struct {
	Compute struct {
		SubscriptionID, ResourceGroupName, ResourceID string
		VMScaleSetName, Name                          string
		Location, Zone, AzEnvironment                 string
		OSProfile                                     struct{ ComputerName string }
	}
	Network struct {
		Interface []struct {
			IPv4, IPv6 struct {
				IPAddress []struct{ PrivateIPAddress string }
			}
		}
	}
}

func (p *provider) readMetadata(ctx context.Context) (metadata, error) {
	return p.metadata.Get(ctx, "", func() (metadata, error) {
		r := get("metadata", "/metadata/instance", "2020-06-01")
		r.Query.Set("format", "json")
		r.Header = http.Header{"Metadata": {"true"}}
		m, err := kit.JSON[metadata](ctx, p.imds, r)
		if err != nil {
			return m, fmt.Errorf("reading Azure's instance metadata: %w; is this machine on Azure?", err)
		}
		return m, nil
	})
}

func (p *provider) identify(ctx context.Context) (*identity, error) {
	return p.self.Get(ctx, "", func() (*identity, error) {
		m, err := p.readMetadata(ctx)
		if err != nil {
			return nil, err
		}
		c := m.Compute
		// Only the ID tells a flexible scale set from a uniform one.
		ref, ok := parseResourceID(c.ResourceID)
		if !ok {
			ref = newRef(c.ResourceGroupName, c.VMScaleSetName, c.Name)
		}
		if c.SubscriptionID == "" || c.Location == "" || ref.group == "" || ref.name == "" {
			return nil, errors.New("the metadata service names no Azure machine: check --metadata-url")
		}
		api, err := p.resourceManager(c.AzEnvironment)
		return &identity{
			machine: volumes.Machine{ID: ref.String(), Name: cmp.Or(c.OSProfile.ComputerName, c.Name), Zone: zoneName(c.Location, c.Zone)},
			ref:     ref, subscription: "/subscriptions/" + url.PathEscape(c.SubscriptionID), location: c.Location, api: api,
		}, err
	})
}

// Self identifies this machine. A claim starts here, so its address and LUNs are then looked up afresh.
func (p *provider) Self(ctx context.Context) (volumes.Machine, error) {
	self, err := p.identify(ctx)
	if err != nil {
		return volumes.Machine{}, err
	}
	p.addresses.Forget(self.machine.ID)
	p.records.Forget()
	return self.machine, nil
}

// record is a machine as the API has it.
type record struct {
	Etag       string
	Properties struct {
		ProvisioningState string
		StorageProfile    *struct{ DataDisks []dataDisk }
		NetworkProfile    struct{ NetworkInterfaces []resource }
	}
}

type resource struct {
	ID string `json:"id"`
}

func (id *identity) readRecord(ctx context.Context, m machineRef) (record, error) {
	r, err := kit.JSON[record](ctx, id.api, get("get_machine", id.machinePath(m), machineAPI))
	if err == nil && r.Properties.StorageProfile == nil {
		err = explain("get_machine", fmt.Errorf("%w: it has no storage profile", kit.ErrBadReply))
	}
	return r, err
}
