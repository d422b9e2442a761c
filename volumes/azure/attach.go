package azure

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"etcd-manager/internal/wait"
	"etcd-manager/volumes"
	"etcd-manager/volumes/internal/kit"
)

const (
	luns = 64
	// attachLimit is how long an attach is watched. Some take two minutes.
	attachLimit = 3 * time.Minute
)

// dataDisk is an entry in a machine's list of disks.
type dataDisk struct {
	LUN          *int
	ManagedDisk  resource
	ToBeDetached bool
	DeleteOption string

	whole json.RawMessage // With the fields that we do not know.
}

func (d *dataDisk) UnmarshalJSON(data []byte) error {
	type fields dataDisk
	d.whole = slices.Clone(data)
	if err := json.Unmarshal(data, (*fields)(d)); err != nil || d.LUN != nil {
		return err
	}
	return errors.New("a data disk has no LUN")
}

func (r record) entry(d disk) *dataDisk {
	for _, entry := range r.Properties.StorageProfile.DataDisks {
		if strings.EqualFold(entry.ManagedDisk.ID, d.ID) {
			return &entry
		}
	}
	return nil
}

// plug is a disk that is to be attached, and how.
type plug struct {
	LUN int `json:"lun"`
	// Caching is None, since etcd's writes must reach the disk, and some kinds allow nothing else.
	Caching      string `json:"caching"`
	DeleteOption string `json:"deleteOption"`
}

// Attach names only its own disk, where Azure lets it. It returns once the device is here or the
// operation has ended, since a refusal may come that late.
func (p *provider) Attach(ctx context.Context, v volumes.Volume) error {
	self, err := p.identify(ctx)
	if err != nil {
		return err
	}
	if err := p.attaches.await(ctx); err != nil {
		return err
	}
	// A failed attach may stay in the machine's list, so none is sent that is bound to fail.
	d, err := self.readDisk(ctx, v.ID)
	if err != nil {
		return err
	} else if d.state() != volumes.Free {
		return fmt.Errorf("disk %.80q is no longer free", d.Name)
	}
	r, err := self.readRecord(ctx, self.ref)
	if err != nil {
		return err
	}
	lun, err := p.chooseLUN(r, d)
	if err != nil {
		return err
	}
	defer p.records.Forget()
	type one struct {
		plug
		DiskID     string   `json:"diskId"`
		Encryption resource `json:"diskEncryptionSet,omitzero"`
	}
	request := get("attach_disk", self.machinePath(self.ref)+"/attachDetachDataDisks", machineAPI)
	request.Method, request.Once = http.MethodPost, true
	request.JSON = map[string][]one{"dataDisksToAttach": {{plug{lun, "None", "Detach"}, d.ID, resource{d.Properties.Encryption.DiskEncryptionSetID}}}}
	accepted, err := self.api.Do(ctx, request)
	if unsupported(kit.Refused(err), d) {
		return p.attachByList(ctx, self, d)
	} else if err != nil {
		return err
	}
	return p.watch(ctx, self, d, lun, accepted)
}

// chooseLUN passes over a LUN that still has a link or a device, which would be taken for the new disk.
func (p *provider) chooseLUN(r record, d disk) (int, error) {
	if entry := r.entry(d); entry != nil {
		return *entry.LUN, nil
	}
	for lun := range luns {
		listed := slices.ContainsFunc(r.Properties.StorageProfile.DataDisks, func(entry dataDisk) bool { return *entry.LUN == lun })
		if !listed && !p.hasTraces(lun) {
			return lun, nil
		}
	}
	return 0, errors.New("this machine has no free LUN: detach a disk that it does not need")
}

// unsupported is true if a refusal is of the call itself, and not of this disk. A role that was
// cut to fit kOps' etcd-manager does not allow it.
func unsupported(refusal kit.StatusError, d disk) bool {
	message := strings.ToLower(refusal.Message)
	switch {
	case strings.Contains(message, strings.ToLower(d.Name)):
		return false
	case refusal.Status == http.StatusBadRequest, refusal.Status == http.StatusConflict:
		return refusal.Code == "NoRegisteredProviderFound" || strings.Contains(message, "not supported")
	}
	return slices.Contains([]int{http.StatusForbidden, http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusNotImplemented}, refusal.Status)
}

// attachByList sends the machine's whole list of disks, and Azure detaches any that it leaves out.
// So the daemons of a machine take turns, and each sends only a list that is at rest, on condition
// that it is still the machine's.
func (p *provider) attachByList(ctx context.Context, self *identity, d disk) error {
	if err := p.attaches.await(ctx); err != nil {
		return err
	}
	// Pods share no folder of their own, but all see the host's devices.
	turn, err := os.Open(p.settings.DeviceDir)
	if err != nil {
		return fmt.Errorf("taking a turn to attach: %w", err)
	}
	defer turn.Close()
	if err := unix.Flock(int(turn.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return fmt.Errorf("another daemon is attaching a disk to this machine: %w", err)
	}
	r, err := self.readRecord(ctx, self.ref)
	switch state := r.Properties.ProvisioningState; {
	case err != nil:
		return err
	case state != "Succeeded" && state != "Failed":
		return fmt.Errorf("this machine is %.40q, so its list of disks cannot be changed yet", state)
	case r.Etag == "":
		return fmt.Errorf("this machine's record has no etag, so a change to it might detach another disk: attach %.80q by hand", d.Name)
	}
	lun, err := p.chooseLUN(r, d)
	if err != nil {
		return err
	}
	request := get("update_machine", self.machinePath(self.ref), machineAPI)
	request.Method, request.Once, request.Header = http.MethodPut, true, http.Header{"If-Match": {r.Etag}}
	if self.ref.set == "" {
		request.Method = http.MethodPatch
	}
	if request.JSON, err = listWith(r, d, lun); err != nil {
		return err
	}
	accepted, err := self.api.Do(ctx, request)
	if err != nil {
		return err
	}
	return p.watch(ctx, self, d, lun, accepted)
}

// listWith is the change that keeps a machine's disks as they are, and adds one.
func listWith(r record, d disk, lun int) (json.RawMessage, error) {
	var entries []json.RawMessage
	for _, entry := range r.Properties.StorageProfile.DataDisks {
		entries = append(entries, entry.whole)
	}
	if r.entry(d) == nil {
		type managed struct {
			resource
			Encryption resource `json:"diskEncryptionSet,omitzero"`
		}
		added, err := json.Marshal(struct {
			plug
			Name         string  `json:"name"`
			CreateOption string  `json:"createOption"`
			ManagedDisk  managed `json:"managedDisk"`
		}{plug{lun, "None", "Detach"}, d.Name, "Attach", managed{resource{d.ID}, resource{d.Properties.Encryption.DiskEncryptionSetID}}})
		if err != nil {
			return nil, err
		}
		entries = append(entries, added)
	}
	list, err := json.Marshal(entries)
	return fmt.Appendf(nil, `{"properties":{"storageProfile":{"dataDisks":%s}}}`, list), err
}

// watch follows the disk as well as the operation, which may end a minute after the disk is usable.
func (p *provider) watch(ctx context.Context, self *identity, d disk, lun int, accepted kit.Reply) error {
	link := cmp.Or(accepted.Header.Get("Azure-AsyncOperation"), accepted.Header.Get("Location"))
	if link == "" {
		return nil
	}
	pace, due := wait.Backoff{Min: 500 * time.Millisecond, Max: 4 * time.Second}, nextPoll(accepted)
	for end := time.Now().Add(attachLimit); time.Now().Before(end); {
		if err := wait.For(ctx, min(pace.Next(), time.Until(due))); err != nil {
			return err
		}
		if !time.Now().Before(due) {
			reply, err := self.api.Do(ctx, kit.Request{Operation: "get_operation", Link: link})
			if err != nil {
				return err
			}
			if ended, err := outcome(reply); ended {
				return err
			}
			due = nextPoll(reply)
		}
		now, err := self.readDisk(ctx, d.volumeID())
		if _, missing := p.findDevice(lun); err != nil || now.ManagedBy != "" && (now.holder() != self.machine.ID || missing == nil) {
			return err
		}
	}
	return fmt.Errorf("the attach has not ended after %s", attachLimit)
}

func nextPoll(reply kit.Reply) time.Time {
	seconds, err := strconv.Atoi(reply.Header.Get("Retry-After"))
	if err != nil {
		seconds = 2
	}
	return time.Now().Add(time.Duration(min(max(seconds, 1), 60)) * time.Second)
}

// outcome reads an operation's status. At a Location, only the reply's own status tells.
func outcome(reply kit.Reply) (ended bool, err error) {
	var operation struct {
		Status string
		Error  apiError
	}
	_ = json.Unmarshal(reply.Body, &operation) // A Location may have no body.
	switch operation.Status {
	case "":
		return reply.Status != http.StatusAccepted, nil
	case "Failed", "Canceled":
		return true, explain("attach_disk", &kit.StatusError{Status: http.StatusConflict, Code: cmp.Or(operation.Error.Code, operation.Status), Message: operation.Error.Message})
	}
	return operation.Status == "Succeeded", nil
}
