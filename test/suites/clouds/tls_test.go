//go:build linux

package clouds

import (
	"context"
	"crypto/tls"
	"io"
	"strings"
	"testing"
	"time"

	"etcd-manager/internal/pki"
	"etcd-manager/test/machines"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// port is a TLS port, with a request and the start of the answer to it.
type port struct {
	number               int
	alpn, request, reply string
	owner                string // The one caller that it admits.
}

func portsOf(c *machines.Cluster) []port {
	const get = "GET /version HTTP/1.1\r\nHost: etcd\r\n\r\n"
	ports := []port{
		{c.ClientPort, "http/1.1", get, "HTTP/1.1 200", "our client"},
		{c.PeerPort, "http/1.1", get, "HTTP/1.1 200", "our peer"},
	}
	for _, protocol := range []string{"etcd-manager-api/1", "etcd-manager-gossip/1"} {
		hello := "EMGR"
		for _, field := range []string{protocol, c.Name} {
			hello += string([]byte{0, byte(len(field))}) + field
		}
		ports = append(ports, port{c.ManagerPort, protocol, hello, hello, "our manager of " + c.Name})
	}
	return ports
}

// callers returns TLS settings for every kind of holder of a certificate.
func callers(t *testing.T, whose, dir string, clusters []*machines.Cluster, all map[string]*tls.Config) {
	authority, err := pki.Load(pki.Options{Dir: dir, Managers: true, Etcd: true, Duration: time.Hour})
	need.NoError(t, err)
	all[whose+" client"], all[whose+" peer"] = authority.EtcdClientTLS(), authority.EtcdPeerTLS()
	for _, c := range clusters {
		_, all[whose+" manager of "+c.Name] = authority.ManagerTLS(c.Name, "caller")
	}
}

func TestEachPortAdmitsOnlyItsOwnCertificates(t *testing.T) {
	onOneCloud(t, 14, func(t *testing.T, w *machines.Cloud) {
		w.Members, w.OneDaemon = 1, true
		w.Form()
		all := map[string]*tls.Config{"a caller with no certificate": {}}
		callers(t, "our", w.PKI, w.Clusters, all)
		callers(t, "another CA's", rig.PKI(t), w.Clusters, all)
		for _, c := range w.Clusters {
			for _, p := range portsOf(c) {
				for name, config := range all {
					reply, err := ask(w, p, config)
					switch {
					case name == p.owner && reply != p.reply:
						t.Errorf("port %d gave %s %q: %v", p.number, name, reply, err)
					case name != p.owner && (reply != "" || err == nil || !strings.Contains(err.Error(), "remote error: tls")):
						t.Errorf("port %d did not refuse %s in the handshake: %q, %v", p.number, name, reply, err)
					}
				}
				if reply, _ := ask(w, p, nil); reply == p.reply {
					t.Errorf("port %d answers without TLS", p.number)
				}
			}
		}
		w.AwaitHealthy()
	})
}

// ask accepts any server, so that a refusal is the server's own.
func ask(w *machines.Cloud, p port, config *tls.Config) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), rig.Patience)
	defer cancel()
	raw, err := w.DialContext(ctx, "tcp", w.Nodes[0].HostPort(p.number))
	if err != nil {
		return "", err
	}
	defer raw.Close()
	defer context.AfterFunc(ctx, func() { _ = raw.Close() })()
	conn := raw
	if config != nil {
		conn = tls.Client(raw, &tls.Config{GetClientCertificate: config.GetClientCertificate, InsecureSkipVerify: true, NextProtos: []string{p.alpn}})
	}
	// A refusal may come before the request is sent. Reading gives its reason.
	_, _ = io.WriteString(conn, p.request)
	reply := make([]byte, len(p.reply))
	n, err := io.ReadFull(conn, reply)
	return string(reply[:n]), err
}
