package etcd

import (
	"context"
	"errors"
	"slices"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

const (
	// User is who the managers are to etcd's own authentication, which goes by the
	// common name of their certificates.
	User = "etcd-manager"
	// Role is the only one that may take snapshots and change the members.
	Role = "root"
)

// ErrUserUnfinished means that User exists without Role, and authentication is off.
var ErrUserUnfinished = errors.New("the user " + User + " lacks the role " + Role)

// EnsureUser makes User, so that the managers keep their rights when an operator
// enables authentication. It costs one entry of the Raft log if all is well.
//
// A user without the role is never granted it, since it may be another's and have a
// password. It is made anew if remake is set. Another manager may be making it just
// now, so callers set that only after an ErrUserUnfinished.
func (c *Client) EnsureUser(ctx context.Context, remake bool) error {
	auth := pb.NewAuthClient(c.raw.ActiveConnection())
	user, err := auth.UserGet(ctx, &pb.AuthUserGetRequest{Name: User})
	exists := err == nil
	switch {
	case slices.Contains(user.GetRoles(), Role):
		return nil
	case !exists && !errors.Is(rpctypes.Error(err), rpctypes.ErrUserNotFound):
		return failed(ctx, "looking up the user "+User, err)
	case exists && remake:
		if _, err := auth.UserDelete(ctx, &pb.AuthUserDeleteRequest{Name: User}); err != nil {
			return failed(ctx, "replacing the user "+User, err)
		}
	}
	_, err = auth.UserAdd(ctx, &pb.AuthUserAddRequest{Name: User, Options: &authpb.UserAddOptions{NoPassword: true}})
	if errors.Is(rpctypes.Error(err), rpctypes.ErrUserAlreadyExist) {
		return ErrUserUnfinished
	} else if err != nil {
		return failed(ctx, "adding the user "+User, err)
	}
	_, err = auth.UserGrantRole(ctx, &pb.AuthUserGrantRoleRequest{User: User, Role: Role})
	if errors.Is(rpctypes.Error(err), rpctypes.ErrUserNotFound) {
		return ErrUserUnfinished
	}
	return failed(ctx, "granting the user "+User+" its role", err)
}
