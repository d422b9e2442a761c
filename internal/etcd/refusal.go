package etcd

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/server/v3/auth"
)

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
	command := fmt.Sprintf("etcdctl %s --user=root --endpoints=%s", args, shellWord(c.LocalURL))
	if f := c.ClientTLS; f != nil {
		command += fmt.Sprintf(" --cacert=%s --cert=%s --key=%s", shellWord(f.CA), shellWord(f.Cert), shellWord(f.Key))
	}
	return command
}

func shellWord(text string) string {
	if strings.Trim(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_./:") == "" {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
