package aws

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os/exec"
	"testing"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/test/fakecloud/awssim"
	"etcd-manager/test/need"
	"etcd-manager/volumes"
)

func startMoto(t *testing.T) (address string) {
	program := need.Program(t, "moto_server")
	port := fmt.Sprint(need.Ports(t, 1))
	cmd := exec.CommandContext(t.Context(), program, "-H", "127.0.0.1", "-p", port)
	cmd.Env = []string{"HOME=" + t.TempDir(), "AWS_EC2_METADATA_DISABLED=true", "MOTO_EC2_LOAD_DEFAULT_AMIS=false"}
	need.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // The context has killed it.
	return "http://127.0.0.1:" + port
}

// TestWireFormatOnMoto holds the requests and replies against a server that others wrote.
// It has no metadata service, and lets anyone attach anything, so the rest is the simulator's.
func TestWireFormatOnMoto(t *testing.T) {
	t.Parallel()
	o := volumes.Settings{
		APIURL: startMoto(t), MetadataURL: "http://127.0.0.1:1", Cluster: "etcd", NameTag: "k8s.io/etcd/main",
		Env: model.Env{"AWS_ACCESS_KEY_ID=moto-key", "AWS_SECRET_ACCESS_KEY=moto-secret"},
	}
	client, err := newEC2(t.Context(), o, awssim.Region)
	need.NoError(t, err)
	need.Eventually(t, 5*time.Minute, "moto", func(ctx context.Context) error {
		_, err := call[volumesReply](ctx, client, "DescribeVolumes", url.Values{})
		return err
	})
	type made struct {
		Volume    string     `xml:"volumeId"`
		Instances []instance `xml:"instancesSet>item"`
	}
	do := func(action string, form url.Values) made {
		reply, err := call[made](t.Context(), client, action, form)
		need.NoError(t, err)
		return reply
	}
	create := func(key, value string) string {
		return do("CreateVolume", url.Values{
			"AvailabilityZone": {awssim.Zone}, "Size": {"20"}, "TagSpecification.1.ResourceType": {"volume"},
			"TagSpecification.1.Tag.1.Key": {key}, "TagSpecification.1.Tag.1.Value": {value},
			"TagSpecification.1.Tag.2.Key": {"kubernetes.io/cluster/" + cluster}, "TagSpecification.1.Tag.2.Value": {"owned"},
		}).Volume
	}
	machine := do("RunInstances", url.Values{"ImageId": {"ami-12345678"}, "MinCount": {"1"}, "MaxCount": {"1"}, "Placement.AvailabilityZone": {awssim.Zone}}).Instances[0]
	main, events := create("k8s.io/etcd/main", "a/a,b,c"), create("k8s.io/etcd/events", "a/a,b,c")

	opened, err := New(o)
	need.NoError(t, err)
	p := opened.(*provider)
	_, err = p.self.Get(t.Context(), "", func() (*identity, error) {
		return &identity{volumes.Machine{ID: machine.ID, Zone: awssim.Zone}, client}, nil
	})
	need.NoError(t, err)

	all, err := p.List(t.Context(), []string{"k8s.io/etcd/main", "kubernetes.io/cluster/" + cluster + "=owned"})
	if err != nil || len(all) != 1 || all[0].ID != main || all[0].Member != "etcd-a" || all[0].State != volumes.Free || all[0].Zone != awssim.Zone || all[0].Source != "" {
		t.Fatalf("List = %+v, %v", all, err)
	}
	need.NoError(t, p.CheckAttach(t.Context(), all[0]))
	if v := read(t, p, main); v.State != volumes.Free {
		t.Fatalf("a dry run left %+v", v)
	}
	need.NoError(t, p.Attach(t.Context(), all[0]))
	if v := read(t, p, main); v.State != volumes.Attached || v.Holder != machine.ID || v.Attachment != "/dev/xvdu" || v.Shared || v.Warning != "" {
		t.Fatalf("after the attach it is %+v", v)
	}
	described, err := describeInstance(t.Context(), client, machine.ID)
	if err != nil || described.IPv4 == "" || len(described.Interfaces) != 1 || described.Interfaces[0].IPv4 != described.IPv4 {
		t.Fatalf("the instance is %+v, %v", described, err)
	}
	do("DeleteVolume", url.Values{"VolumeId": {events}})
	if _, err := p.Read(t.Context(), events); !errors.Is(err, volumes.ErrDeleted) {
		t.Fatalf("reading a deleted volume: %v", err)
	}
}
