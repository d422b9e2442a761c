package pki

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"etcd-manager/internal/fsutil"
	"etcd-manager/test/need"
)

func newDir(t testing.TB) string {
	dir := t.TempDir()
	need.NoError(t, Init(dir))
	return dir
}

func load(t testing.TB, dir string, duration time.Duration) *Authority {
	t.Helper()
	a, err := Load(Options{Dir: dir, Managers: true, Etcd: true, Duration: duration, MinTimeLeft: 366 * 24 * time.Hour})
	need.NoError(t, err)
	return a
}

func read(t testing.TB, path ...string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	need.NoError(t, err)
	return data
}

func write(t testing.TB, dir, name string, data []byte) {
	t.Helper()
	need.NoError(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
}

// install makes dir trust the CAs of every source, and sign with the first.
func install(t testing.TB, dir string, sources ...string) {
	for _, name := range []string{managersCA, peersCA, clientsCA} {
		var bundle []byte
		for _, source := range sources {
			bundle = append(bundle, read(t, source, name+".crt")...)
		}
		write(t, dir, name+".crt", bundle)
		write(t, dir, name+".key", read(t, sources[0], name+".key"))
	}
}

// handshake returns what each end made of the other.
func handshake(t testing.TB, server, client *tls.Config) (serverErr, clientErr error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	need.NoError(t, err)
	defer l.Close()
	near, err := net.Dial("tcp", l.Addr().String())
	need.NoError(t, err)
	defer near.Close()
	far, err := l.Accept()
	need.NoError(t, err)
	defer far.Close()
	done := make(chan error)
	go func() { done <- tls.Server(far, server).Handshake() }()
	clientErr = tls.Client(near, client).Handshake()
	return <-done, clientErr
}

func gullible(c *tls.Config) *tls.Config {
	c = c.Clone()
	c.VerifyConnection = nil
	return c
}

func TestManagersAcceptOnlyTheirOwn(t *testing.T) {
	a := load(t, newDir(t), 0)
	server, client := a.ManagerTLS("main", "a")
	need.NoError(t, errors.Join(handshake(t, server, client)))
	if err, _ := handshake(t, server, &tls.Config{InsecureSkipVerify: true}); err == nil {
		t.Error("a caller with no certificate got in")
	}
	if err, _ := handshake(t, server, gullible(a.EtcdClientTLS())); err == nil {
		t.Error("a client of etcd got in")
	}
	for want, other := range map[string]struct {
		*Authority
		cluster string
	}{"unknown authority": {load(t, newDir(t), 0), "main"}, `cluster "events"`: {a, "events"}} {
		otherServer, otherClient := other.ManagerTLS(other.cluster, "b")
		if err, _ := handshake(t, server, gullible(otherClient)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("the server said %v, want %s", err, want)
		}
		if _, err := handshake(t, gullible(otherServer), client); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("the client said %v, want %s", err, want)
		}
	}
}

func TestManagersRotateOneAtATime(t *testing.T) {
	old, next, dirs := newDir(t), newDir(t), []string{t.TempDir(), t.TempDir()}
	var servers, clients [2]*tls.Config
	for i, dir := range dirs {
		install(t, dir, old)
		servers[i], clients[i] = load(t, dir, 0).ManagerTLS("main", "a")
	}
	for _, stage := range [][]string{{old, next}, {next, old}, {next}} {
		for _, dir := range dirs {
			install(t, dir, stage...)
			need.NoError(t, errors.Join(handshake(t, servers[0], clients[1])))
			need.NoError(t, errors.Join(handshake(t, servers[1], clients[0])))
		}
	}
	_, stale := load(t, old, 0).ManagerTLS("main", "a")
	if err, _ := handshake(t, servers[0], gullible(stale)); err == nil {
		t.Error("the dropped CA is still trusted")
	}
}

func TestRSAFilesAsPeopleSaveThem(t *testing.T) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	need.NoError(t, err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: peersCA}, NotAfter: time.Now().Add(time.Hour),
		KeyUsage: x509.KeyUsageCertSign, BasicConstraintsValid: true, IsCA: true}
	cert, err := sign(template, template, key.Public(), key)
	need.NoError(t, err)
	saved := func(data []byte) []byte {
		return append([]byte("\uFEFF"), bytes.ReplaceAll(data, []byte("\n"), []byte(" \t\r\n"))...)
	}
	dir := newDir(t)
	write(t, dir, peersCA+".crt", saved(append(bytes.TrimSpace(read(t, dir, peersCA+".crt")), encodeCerts(cert)...)))
	write(t, dir, peersCA+".key", saved(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})))
	m := load(t, dir, 0).Member(t.TempDir(), Identity{Name: "a"})
	peer, _, err := m.Start()
	need.NoError(t, err)
	leaf, bundle := leafOf(t, peer), read(t, peer.CA)
	need.NoError(t, leaf.CheckSignatureFrom(cert))
	if bytes.Count(bundle, []byte("\n-----END")) != 2 || bytes.ContainsAny(bundle, "\r\uFEFF") {
		t.Errorf("etcd would load %q", bundle)
	}
	need.NoError(t, m.Renew())
	if !leaf.NotAfter.Equal(cert.NotAfter) || !m.Expiry().Equal(cert.NotAfter) || !leafOf(t, peer).Equal(leaf) {
		t.Errorf("a leaf must end with its CA, and not be issued again for that: %s", leaf.NotAfter)
	}
}

func TestBrokenCAFiles(t *testing.T) {
	good := newDir(t)
	crt, key := read(t, good, peersCA+".crt"), read(t, good, peersCA+".key")
	for want, files := range map[string][2][]byte{
		".crt is missing":      {nil, key},
		".crt holds no PEM":    {key, key},
		".crt has a PEM block": {slices.Concat(crt, crt[:100]), key},
		".crt is larger":       {make([]byte, fsutil.MaxKeyFile+1), key},
		".crt may not sign":    {read(t, good, "client.crt"), read(t, good, "client.key")},
		".key holds no":        {crt, crt},
		".key is protected":    {crt, bytes.ReplaceAll(key, []byte("PRIVATE"), []byte("ENCRYPTED PRIVATE"))},
		".key matches no":      {crt, read(t, good, clientsCA+".key")},
	} {
		dir := t.TempDir()
		install(t, dir, good)
		running := load(t, dir, 0)
		m := running.Member(t.TempDir(), Identity{Name: "a"})
		write(t, dir, peersCA+".crt", files[0])
		write(t, dir, peersCA+".key", files[1])
		if files[0] == nil {
			need.NoError(t, os.Remove(filepath.Join(dir, peersCA+".crt")))
		}
		_, err := Load(Options{Dir: dir, Etcd: true})
		if text := fmt.Sprint(err); !strings.Contains(text, filepath.Join(dir, peersCA)+want) || strings.Contains(text, string(key[30:60])) {
			t.Errorf("want %q, got %v", want, err)
		}
		if _, err := Load(Options{Dir: dir, Managers: true}); err != nil {
			t.Errorf("a CA that is not needed was read: %v", err)
		}
		if _, _, err := m.Start(); err != nil || running.Problem() == nil || m.TrustStale() {
			t.Errorf("%s: the last good CA must serve, and the problem show: %v", want, err)
		}
		install(t, dir, good)
		need.NoError(t, running.Problem())
	}
}

func TestInitNeverOverwrites(t *testing.T) {
	dir := newDir(t)
	before := read(t, dir, clientsCA+".key")
	need.NoError(t, os.Remove(filepath.Join(dir, "client.crt")))
	if err := Init(dir); !strings.Contains(fmt.Sprint(err), "client.key") {
		t.Errorf("with half a pair: %v", err)
	}
	need.NoError(t, os.Remove(filepath.Join(dir, "client.key")))
	need.NoError(t, Init(dir))
	info, err := os.Stat(filepath.Join(dir, "client.key"))
	if err != nil || info.Mode().Perm() != 0o600 || !bytes.Equal(before, read(t, dir, clientsCA+".key")) {
		t.Errorf("after a second run: %v, %v", info, err)
	}
}

func leafOf(t testing.TB, f Files) *x509.Certificate {
	t.Helper()
	pair, err := tls.LoadX509KeyPair(f.Cert, f.Key)
	need.NoError(t, err)
	return pair.Leaf
}

func TestStartReissuesOnlyWhatIsStale(t *testing.T) {
	cas, dir := newDir(t), t.TempDir()
	id := Identity{Name: "a", Address: netip.MustParseAddr("10.0.0.1"), PeerHosts: []string{"A.example.", "10.0.0.1", "[fd00::1]"}}
	var last *x509.Certificate
	var duration time.Duration
	start := func(why string, want bool) {
		t.Helper()
		peer, _, err := load(t, cas, duration).Member(dir, id).Start()
		need.NoError(t, err)
		cert := leafOf(t, peer)
		if cert.Equal(last) == want {
			t.Errorf("%s: reissued is not %v", why, want)
		}
		last = cert
	}
	start("missing", true)
	if got := fmt.Sprint(last.DNSNames, last.IPAddresses); got != "[a a.example] [10.0.0.1 127.0.0.1 ::1 fd00::1]" {
		t.Errorf("it names %s", got)
	}
	start("unchanged", false)
	id.Address = netip.MustParseAddr("10.0.0.2")
	start("new address", true)
	id.PeerHosts = append(id.PeerHosts, "b.example")
	start("new host", true)
	install(t, cas, newDir(t), cas)
	start("new signer", true)
	write(t, dir, "peer.key", read(t, dir, "serving.key"))
	start("wrong key", true)
	duration = time.Hour
	start("shorter lifetime", true)
}

func TestTwoMinuteLifetime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cas, dir := newDir(t), t.TempDir()
		a := load(t, cas, 2*time.Minute)
		m := a.Member(dir, Identity{Name: "a"})
		peer, _, err := m.Start()
		need.NoError(t, err)
		key, serials := read(t, peer.Key), map[string]bool{}
		server, _ := a.ManagerTLS("main", "a")
		for range 60 {
			time.Sleep(5 * time.Second) // On the test's own clock.
			need.NoError(t, m.Renew())
			manager, err := server.GetCertificate(nil)
			need.NoError(t, err)
			cert := leafOf(t, peer)
			serials[cert.SerialNumber.String()] = true
			if time.Until(cert.NotAfter) < time.Minute || time.Until(manager.Leaf.NotAfter) < time.Minute ||
				!m.Expiry().Equal(cert.NotAfter) || time.Since(cert.NotBefore) < time.Hour {
				t.Fatalf("at %s it runs from %s to %s", time.Now(), cert.NotBefore, cert.NotAfter)
			}
		}
		if len(serials) != 5 || !bytes.Equal(key, read(t, peer.Key)) {
			t.Errorf("issued %d certificates in five minutes, or changed the key under etcd", len(serials))
		}

		time.Sleep(time.Hour)
		_, _, err = load(t, cas, 2*time.Minute).Member(dir, Identity{Name: "a"}).Start()
		if err != nil || !validAt(leafOf(t, peer), time.Now()) {
			t.Errorf("booting with an expired certificate: %v", err)
		}
		time.Sleep(caDuration)
		if err := a.Problem(); !strings.Contains(fmt.Sprint(err), "expired") {
			t.Errorf("with an expired CA: %v", err)
		}
	})
}

func FuzzPEM(f *testing.F) {
	dir := newDir(f)
	f.Add(read(f, dir, peersCA+".crt"), read(f, dir, peersCA+".key"))
	f.Add([]byte("-----BEGIN CERTIFICATE-----\r\n"), []byte("\uFEFF"))
	f.Fuzz(func(t *testing.T, crt, key []byte) {
		if k, err := parseKeyset("ca", crt, key, time.Now()); err == nil && !matches(k.signer, k.key) {
			t.Error("it would sign with the wrong key")
		}
	})
}

func TestRSAKeysOnlyWhereTheSuitesNeedThem(t *testing.T) {
	const rsaGCM, ecdsaGCM, ecdsaCBC = "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256", "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA"
	for suites, want := range map[string]x509.PublicKeyAlgorithm{
		"":                                 x509.ECDSA,
		"TLS_AES_128_GCM_SHA256":           x509.ECDSA,
		rsaGCM + " " + ecdsaGCM:            x509.ECDSA,
		rsaGCM + " " + ecdsaCBC:            x509.RSA,
		rsaGCM + " TLS_AES_128_GCM_SHA256": x509.RSA,
		"TLS_RSA_WITH_AES_128_GCM_SHA256":  x509.RSA,
	} {
		if got := keyFor(strings.Fields(suites)); got != want {
			t.Errorf("%q gets %s", suites, got)
		}
	}
}

func TestRenewChangesOnlyTheClientCertificate(t *testing.T) {
	dir, elsewhere := newDir(t), t.TempDir()
	link, target := filepath.Join(dir, "client.crt"), filepath.Join(elsewhere, "client.crt")
	need.NoError(t, errors.Join(os.Rename(link, target), os.Symlink(target, link), os.Chmod(target, 0o640)))
	files := Files{Cert: target, Key: filepath.Join(dir, "client.key")}
	old := leafOf(t, files)

	next := newDir(t)
	install(t, dir, next, newDir(t))
	a, bundle := load(t, dir, 0), read(t, dir, clientsCA+".crt")
	if err := a.Problem(); !strings.Contains(fmt.Sprint(err), "client.crt is not signed by") {
		t.Errorf("after a change of CA: %v", err)
	}
	done, err := Renew(dir)
	need.NoError(t, errors.Join(err, a.Problem()))
	info, err := os.Stat(target)
	need.NoError(t, err)
	renewed := leafOf(t, files)
	if len(done) != 1 || renewed.Equal(old) || !bytes.Equal(renewed.RawSubject, old.RawSubject) || info.Mode().Perm() != 0o640 || !bytes.Equal(bundle, read(t, dir, clientsCA+".crt")) {
		t.Errorf("renewed %v, to %s with mode %s", done, renewed.Subject, info.Mode())
	}
	write(t, dir, "client.crt", []byte("damaged"))
	if a.Problem() == nil {
		t.Error("a damaged client.crt is not noticed")
	}
	_, err = Renew(dir)
	need.NoError(t, errors.Join(err, a.Problem()))
	leafOf(t, files)
	if _, err := Renew(t.TempDir()); !strings.Contains(fmt.Sprint(err), "--pki-dir") {
		t.Errorf("in an empty directory: %v", err)
	}
}
