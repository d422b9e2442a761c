package gce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/google/uuid"

	"etcd-manager/internal/wait"
	"etcd-manager/volumes"
	"etcd-manager/volumes/internal/kit"
)

const operationLimit = 2 * time.Minute

var _ volumes.AttachChecker = (*provider)(nil)

type operation struct {
	Name, Status string
	Error        struct {
		Errors []struct{ Code, Message string }
	}
}

// Attach waits for the operation, since a refusal may come only there. It never forces an attach.
func (p *provider) Attach(ctx context.Context, v volumes.Volume) error {
	self, err := p.identify(ctx)
	if err != nil {
		return err
	}
	if err := p.checkExclusive(ctx, self, v); err != nil {
		return err
	}
	op, err := call[operation](ctx, p, "operation", kit.Request{
		Operation: "attach_disk", Method: http.MethodPost, Path: stable + self.path(self.Zone, "instances", self.Name, "attachDisk"),
		Query: url.Values{"requestId": {uuid.NewString()}}, // It makes a repeat harmless.
		JSON:  attachment{Source: self.path(v.Zone, "disks", v.Name), DeviceName: v.Name, Mode: "READ_WRITE", Type: "PERSISTENT"},
	})
	if err != nil {
		return err
	}
	return p.await(ctx, self, op)
}

// checkExclusive also makes sure that the name, by which a disk is attached, has not passed to another.
func (p *provider) checkExclusive(ctx context.Context, self identity, v volumes.Volume) error {
	disks, err := p.named(ctx, self, beta, v.Zone, v.Name)
	// A beta API may be withdrawn, or closed to this project or endpoint. A passing failure is no reason to go without.
	if refusal := kit.Refused(err); lasting(refusal) || errors.Is(err, kit.ErrBadReply) {
		disks, err = p.named(ctx, self, stable, v.Zone, v.Name)
	}
	d, err := withID(disks, err, v.ID)
	if err == nil && d.MultiWriter {
		return fmt.Errorf("disk %s is in multi-writer mode, so nothing would keep two machines from writing to it: replace it with an ordinary disk", v.Name)
	}
	return err
}

func lasting(refusal kit.StatusError) bool {
	throttled := refusal.Code == reasonThrottled || refusal.Status == http.StatusTooManyRequests
	return refusal.Status/100 == 4 && !throttled || refusal.Status == http.StatusNotImplemented
}

func (p *provider) await(ctx context.Context, self identity, op operation) (err error) {
	ctx, cancel := context.WithTimeout(ctx, operationLimit)
	defer cancel()
	request := kit.Request{Operation: "get_operation", Path: stable + self.path(self.Zone, "operations", op.Name)}
	for pace := (wait.Backoff{Min: 100 * time.Millisecond, Max: time.Second}); op.Status != "DONE"; {
		if err := wait.For(ctx, pace.Next()); err != nil {
			return fmt.Errorf("operation %.100q has not ended: %w", op.Name, err)
		}
		if op, err = call[operation](ctx, p, "operation", request); err != nil {
			return err
		}
	}
	if len(op.Error.Errors) == 0 {
		return nil
	}
	cause, fix := op.Error.Errors[0], ""
	if cause.Code == "SERVICE_ACCOUNT_ACCESS_DENIED" {
		fix = "; grant the service account roles/iam.serviceAccountUser on the instance's service account"
	}
	return fmt.Errorf("the attach failed on Compute Engine: %.400q%s", cause.Code+": "+cause.Message, fix)
}

// CheckAttach implements volumes.AttachChecker.
func (p *provider) CheckAttach(ctx context.Context, v volumes.Volume) error {
	self, err := p.identify(ctx)
	if err != nil {
		return err
	}
	return cmp.Or(
		p.checkExclusive(ctx, self, v),
		p.checkPermission(ctx, self.path(v.Zone, "disks", v.Name), "compute.disks.use"),
		p.checkPermission(ctx, self.path(self.Zone, "instances", self.Name), "compute.instances.attachDisk"),
	)
}

func (p *provider) checkPermission(ctx context.Context, at, permission string) error {
	type list struct {
		Permissions []string `json:"permissions"`
	}
	held, err := kit.JSON[list](ctx, p.api, kit.Request{
		Operation: "test_permissions", Method: http.MethodPost, Path: stable + at + "/testIamPermissions", JSON: list{[]string{permission}},
	})
	switch refusal := kit.Refused(err); {
	case lasting(refusal) && refusal.Status != http.StatusUnauthorized: // Asking takes a permission too.
		return errors.ErrUnsupported
	case err == nil && !slices.Contains(held.Permissions, permission):
		return fmt.Errorf("the service account lacks %s on %s: grant it", permission, at)
	}
	return err
}
