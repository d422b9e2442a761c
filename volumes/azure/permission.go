package azure

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"

	"etcd-manager/volumes"
	"etcd-manager/volumes/internal/kit"
)

var _ volumes.AttachChecker = (*provider)(nil)

// permission is what one role allows.
type permission struct{ Actions, NotActions []string }

func (p permission) allows(action string) bool {
	// A star matches slashes too.
	plain := func(s string) string { return strings.ToLower(strings.ReplaceAll(s, "/", " ")) }
	matches := func(pattern string) bool {
		ok, err := path.Match(plain(pattern), plain(action))
		return ok && err == nil
	}
	return slices.ContainsFunc(p.Actions, matches) && !slices.ContainsFunc(p.NotActions, matches)
}

// CheckAttach asks what this identity's roles allow on the machine and on the disk.
func (p *provider) CheckAttach(ctx context.Context, v volumes.Volume) error {
	self, err := p.identify(ctx)
	if err != nil {
		return err
	}
	kind := "virtualMachines"
	if self.ref.set != "" {
		kind = "virtualMachineScaleSets/virtualMachines"
	}
	for _, needed := range []struct {
		scope string
		oneOf []string
	}{
		{self.machinePath(self.ref), []string{"Microsoft.Compute/" + kind + "/attachDetachDataDisks/action", "Microsoft.Compute/" + kind + "/write"}},
		{self.diskPath(v.Name), []string{"Microsoft.Compute/disks/write"}},
	} {
		granted, err := list[permission](ctx, self.api, get("list_permissions", needed.scope+"/providers/Microsoft.Authorization/permissions", roleAPI))
		switch status := kit.Refused(err).Status; {
		case status == http.StatusForbidden, status == http.StatusNotFound, status == http.StatusBadRequest:
			return errors.ErrUnsupported
		case err != nil:
			return err
		case !slices.ContainsFunc(granted, func(p permission) bool { return slices.ContainsFunc(needed.oneOf, p.allows) }):
			return fmt.Errorf("the permission %s is missing: %s", strings.Join(needed.oneOf, " or "), roleFix)
		}
	}
	return nil
}
