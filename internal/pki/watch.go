package pki

import (
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"etcd-manager/internal/fsutil"
	"etcd-manager/internal/text"
)

// notice is how long before its end a certificate that a person must renew is pointed out.
const notice = 90 * 24 * time.Hour

// Concern is a certificate in the CAs' directory that needs a person. Load fails with
// one for a CA that has expired.
type Concern struct {
	Detail, Fix string
	// Lapsed is true if it is refused already for its dates.
	Lapsed bool
}

func (c Concern) Error() string { return c.Detail + ": " + c.Fix }

// Concerns lists the signing CAs and the client certificate that end soon, or are of no use.
func (a *Authority) Concerns(now time.Time) (all []Concern) {
	for _, c := range a.all {
		if signer := c.current().signer; signer.NotAfter.Sub(now) < notice {
			all = append(all, ending(c.path+".crt", signer, now, caFix(c.path, signer)))
		}
	}
	path, fix := filepath.Join(a.dir, clientName+".crt"), renewFix(a.dir)
	switch chain, err := a.client(); {
	case err != nil:
		all = append(all, Concern{Detail: err.Error(), Fix: "make it a PEM file that the daemon can read, or " + fix})
	case chain == nil:
	case chain[0].NotAfter.Sub(now) < notice:
		all = append(all, ending(path, chain[0], now, fix))
	case now.Before(chain[0].NotBefore):
		all = append(all, Concern{fmt.Sprintf("%s is not valid until %s", path, date(chain[0].NotBefore)), "correct this machine's clock, or " + fix, true})
	case !a.signedClient(chain[len(chain)-1]):
		all = append(all, Concern{Detail: fmt.Sprintf("%s is not signed by %s.key, and is refused once its own CA is not in %[2]s.crt", path, clientsCA), Fix: fix})
	}
	return all
}

func ending(path string, cert *x509.Certificate, now time.Time, fix string) Concern {
	if now.After(cert.NotAfter) {
		return Concern{path + " expired at " + date(cert.NotAfter), fix, true}
	}
	return Concern{Detail: path + " expires at " + date(cert.NotAfter), Fix: fix}
}

func date(t time.Time) string { return t.UTC().Format(time.RFC3339) }

func renewFix(dir string) string {
	if abs, err := filepath.Abs(dir); err == nil {
		dir = abs
	}
	return fmt.Sprintf("run `etcd-manager init-pki --renew %s` on that node", text.ShellQuote(dir))
}

func caFix(path string, signer *x509.Certificate) string {
	if !selfSigned(signer) {
		return fmt.Sprintf("have its issuer, %.80q, sign it again", signer.Issuer.CommonName)
	}
	return renewFix(filepath.Dir(path))
}

// Problem reports a CA whose files are now broken, and else the Concerns.
func (a *Authority) Problem() error {
	if err := a.check(); err != nil {
		return err
	}
	concerns := a.Concerns(time.Now())
	var parts []string
	for i, c := range concerns {
		if i+1 < len(concerns) && concerns[i+1].Fix == c.Fix {
			parts = append(parts, c.Detail)
		} else {
			parts = append(parts, c.Error())
		}
	}
	if len(parts) == 0 {
		return nil
	}
	return errors.New(strings.Join(parts, "; "))
}

// Expiry is when the first of the signing CAs and the client certificate ends. It is zero without TLS.
// Every report asks for it, so it reads no file, and goes by what Problem last found.
func (a *Authority) Expiry() time.Time {
	var ends []time.Time
	for _, c := range a.all {
		ends = append(ends, c.last().signer.NotAfter)
	}
	if len(ends) == 0 {
		return time.Time{}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, cert := range a.seen.chain {
		ends = append(ends, cert.NotAfter)
	}
	return slices.MinFunc(ends, time.Time.Compare)
}

// client reads the certificate that Init made for etcd's clients. There is none under kOps.
func (a *Authority) client() ([]*x509.Certificate, error) {
	if a.clients == nil {
		return nil, nil
	}
	path := filepath.Join(a.dir, clientName+".crt")
	data, err := fsutil.ReadFile(path, fsutil.MaxKeyFile)
	a.mu.Lock()
	defer a.mu.Unlock()
	if err != nil || string(data) != a.seen.file {
		a.seen = seenClient{}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if a.seen.chain == nil {
		chain, err := parseCerts(data)
		if err != nil {
			return nil, fmt.Errorf("%s %w", path, err)
		}
		a.seen = seenClient{file: string(data), chain: chain}
	}
	return a.seen.chain, nil
}

// seenClient spares an idle daemon from parsing and checking a file that has not changed.
type seenClient struct {
	file     string
	chain    []*x509.Certificate
	signedBy *keyset
}

func (a *Authority) signedClient(cert *x509.Certificate) bool {
	k := a.clients.current()
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.seen.signedBy != k && k.signed(cert) {
		a.seen.signedBy = k
	}
	return a.seen.signedBy == k
}
