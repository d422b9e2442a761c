package etcd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/server/v3/auth"

	"etcd-manager/internal/text"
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
		c.userLookups.Add(1)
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

// UserLookups counts the calls of EnsureUser that changed nothing. Each took one Raft entry.
func (c *Client) UserLookups() int64 { return c.userLookups.Load() }

// Refusal explains an error by which the member's running etcd turned us away, and
// names the fix. It is empty for any other error.
func (c Config) Refusal(err error) string {
	if err == nil || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		return ""
	}
	// Some calls of 3.5 return the server's own errors, untranslated.
	is := func(wire, inner error) bool {
		return errors.Is(err, wire) || strings.Contains(err.Error(), inner.Error())
	}
	noUser, noRole := is(rpctypes.ErrUserNotFound, auth.ErrUserNotFound), is(rpctypes.ErrPermissionDenied, auth.ErrPermissionDenied)
	const stopped = "etcd's authentication is on, and backups and repairs have stopped, since "
	grant := c.etcdctl("user grant-role " + User + " " + Role)
	switch {
	case c.ClientTLS == nil && (noUser || noRole || is(rpctypes.ErrUserEmpty, auth.ErrUserEmpty)):
		return stopped + fmt.Sprintf("under --etcd-insecure the manager has no certificate to name its user: drop that flag, or run `%s`", c.etcdctl("auth disable"))
	case noUser:
		return stopped + fmt.Sprintf("the user %s is missing: run `%s` and `%s`", User, c.etcdctl("user add "+User+" --no-password"), grant)
	case noRole:
		return stopped + fmt.Sprintf("the user %s lacks the role %s: run `%s`", User, Role, grant)
	case c.ClientTLS == nil || strings.Contains(err.Error(), "connection refused"):
		return ""
	}
	// etcd closes the connection without a word when it cannot read a revocation list.
	if err := c.CheckCRLs(); err != nil {
		return oneLine(err.Error())
	}
	if containsAny(err.Error(), "tls: ", "x509: ") {
		return fmt.Sprintf("TLS between etcd and its manager fails (%s): check ETCD_CIPHER_SUITES, ETCD_TLS_MIN_VERSION, ETCD_TLS_MAX_VERSION, the CAs and the clock", oneLine(err.Error()))
	}
	return ""
}

// etcdctl is a command that works on the member's machine, and asks for root's password.
func (c Config) etcdctl(args string) string {
	command := fmt.Sprintf("etcdctl %s --user=root --endpoints=%s", args, text.ShellQuote(c.LocalURL))
	if f := c.ClientTLS; f != nil {
		command += fmt.Sprintf(" --cacert=%s --cert=%s --key=%s", text.ShellQuote(f.CA), text.ShellQuote(f.Cert), text.ShellQuote(f.Key))
	}
	return command
}
