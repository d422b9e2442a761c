package restore

import (
	"maps"
	"net/http"
	"testing"
	"time"

	"etcd-manager/test/azureblobserver"
	"etcd-manager/test/gcsserver"
	"etcd-manager/test/rig"
	"etcd-manager/test/swiftserver"
)

func TestEachKindOfStoreIsACopyAndThenTheStore(t *testing.T) {
	t.Parallel()
	for name, kind := range map[string]struct {
		start     func(*testing.T) (location string, env []string)
		versioned bool
	}{
		"gs": {versioned: true, start: func(t *testing.T) (string, []string) {
			server := gcsserver.Start(t)
			return "gs://" + server.VersionedBucket(t) + "/etcd", server.Env()
		}},
		"swift": {versioned: true, start: func(t *testing.T) (string, []string) {
			server := swiftserver.Start(t)
			return "swift://" + server.Container(t, http.Header{"X-Versions-Enabled": {"true"}}) + "/etcd", swiftserver.Env(server.AuthURL)
		}},
		// Azurite keeps no versions.
		"azureblob": {start: func(t *testing.T) (string, []string) {
			server := azureblobserver.Start(t)
			return "azureblob://" + azureblobserver.Account + "/" + server.Container(t) + "/etcd", azureblobserver.Env(server.URL)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			location, env := kind.start(t)
			far := storeAt(t, location, env)
			c := rig.NewCluster(t, 1, "--change-log-interval=500ms")
			c.Env = append(prefixed("BACKUP_COPY_1_", env), "ETCD_MANAGER_BACKUP_COPY="+location)
			c.Form(1)
			client := c.Client()
			// writeAndDie returns all that etcd held, once the bucket has it.
			writeAndDie := func(prefix string) map[string]string {
				rig.Fill(t, client, prefix, 20, 1000)
				awaitRevisionIn(t, far, rig.Put(t, client, "/last", prefix))
				defer c.Nodes[0].Kill()
				return rig.Read(t, client, "/")
			}
			restoreFrom := func(store string, env []string, want map[string]string) {
				t.Helper()
				c.Store, c.Env = store, env
				restoreOnBlankDisks(c)
				if got := rig.Read(t, client, "/"); !maps.Equal(got, want) {
					t.Fatalf("%d keys are back from %s, of %d", len(got), store, len(want))
				}
			}
			restoreFrom(location, env, writeAndDie("/copied/"))

			want, rescued := writeAndDie("/stored/"), t.TempDir()
			copyStore := []string{c.Binary, "copy-store", location, rescued}
			if kind.versioned {
				copyStore = append(copyStore, "--as-of="+time.Now().UTC().Format(time.RFC3339Nano))
				ravage(t, far)
			}
			out, err := rig.Command(t.Context(), rig.Env(env...), copyStore...)
			rig.Succeeded(t, out, err)
			restoreFrom(rescued, nil, want)
		})
	}
}
