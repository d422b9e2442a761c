//go:build linux

package vm

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"time"

	"etcd-manager/internal/model"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// Patience bounds every wait. Emulation is some twenty times slower than the host.
const Patience = 15 * time.Minute

const agentPort = 7000

// Await is need.Eventually at a pace that leaves the guest time to work.
func (g *Guest) Await(what string, check func(context.Context) error) {
	g.T.Helper()
	pace := time.NewTicker(time.Second)
	defer pace.Stop()
	need.Eventually(g.T, Patience, what, func(ctx context.Context) error {
		if !g.qemu.Running() && g.powered.Err() == nil {
			g.T.Fatalf("qemu ended during the wait for %s", what)
		}
		err := check(ctx)
		if err != nil {
			<-pace.C
		}
		return err
	})
}

// Try runs a shell script, which ends at its first failure, and returns all that it printed.
func (g *Guest) Try(ctx context.Context, script string) (string, error) {
	out, err := g.call(ctx, http.MethodPost, "/run", strings.NewReader(script))
	return strings.TrimSpace(string(out)), err
}

// Run is Try for a script that must succeed.
func (g *Guest) Run(script string) string {
	g.T.Helper()
	out, err := g.Try(context.Background(), script)
	if err != nil {
		g.T.Fatalf("%s: %v", script, err)
	}
	return out
}

// Write makes a file in the guest, and its directory. It does not sync them.
func (g *Guest) Write(path, content string) {
	g.T.Helper()
	_, err := g.call(context.Background(), http.MethodPut, "/file"+path, strings.NewReader(content))
	need.NoError(g.T, err)
}

// Copy is Write with the content of one of the host's files.
func (g *Guest) Copy(from, to string) {
	g.T.Helper()
	data, err := os.ReadFile(from)
	need.NoError(g.T, err)
	g.Write(to, string(data))
}

// Status reads a daemon's socket, which costs the guest far less than the command does.
func (g *Guest) Status(ctx context.Context, stateDir, cluster string) (s model.Status, err error) {
	data, err := g.call(ctx, http.MethodGet, "/socket"+stateDir+"/"+cluster+".sock", nil)
	if err == nil {
		err = json.Unmarshal(data, &s)
	}
	return s, err
}

// AwaitStatus waits until a cluster's status meets every condition.
func (g *Guest) AwaitStatus(stateDir, cluster string, conditions ...rig.Condition) (s model.Status) {
	g.T.Helper()
	g.Await("the status of "+cluster, func(ctx context.Context) (err error) {
		if s, err = g.Status(ctx, stateDir, cluster); err != nil {
			return err
		}
		for _, condition := range conditions {
			if err := condition(s); err != nil {
				return fmt.Errorf("%w; it is %s: %s; %s %s", err, s.Verdict, s.Summary, s.Current.Reason, s.Current.Error)
			}
		}
		return nil
	})
	return s
}

// HostPort is one of the guest's ports, as an address to dial.
func (g *Guest) HostPort(port uint16) string { return netip.AddrPortFrom(g.Address, port).String() }

func (g *Guest) call(ctx context.Context, method, path string, body io.Reader) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	defer context.AfterFunc(g.powered, cancel)()
	return Fetch(ctx, g.HTTP, method, "http://"+g.HostPort(agentPort)+path, body)
}

// Fetch makes a request, and takes any status but 200 for an error.
func Fetch(ctx context.Context, client *http.Client, method, url string, body io.Reader) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		return nil, err
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", response.Status, data)
	}
	return data, err
}
