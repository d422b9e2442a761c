package vm

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"etcd-manager/test/need"
	"etcd-manager/test/rig"
	"etcd-manager/test/vm"
)

const manifests = "/etc/kubernetes/manifests/"

// kubelet is a node that runs static pods.
type kubelet struct {
	*node
	api *http.Client
}

// buildImages writes our image and a sandbox's to archives, since no registry can be reached.
func buildImages(t *testing.T) (dir string) {
	t.Helper()
	buildah, dir := need.Program(t, "buildah"), t.TempDir()
	storage := fmt.Sprintf("[storage]\ndriver = \"vfs\"\ngraphroot = %q\nrunroot = %q\n", filepath.Join(dir, "graph"), filepath.Join(dir, "run"))
	need.NoError(t, os.WriteFile(filepath.Join(dir, "storage.conf"), []byte(storage), 0o644))
	env := []string{"CONTAINERS_STORAGE_CONF=" + filepath.Join(dir, "storage.conf"), "CONTAINERS_REGISTRIES_CONF=" + os.DevNull, "BUILDAH_ISOLATION=chroot"}
	vm.Host(t, append(env, "BUILDER="+buildah, "BINARY="+rig.Binary(t), "IMAGE=localhost/image"), filepath.Join(rig.Root(), "deploy/image.sh"))
	vm.Host(t, env, "sh", "-ec", `cd "$1"
		buildah push localhost/image docker-archive:image.tar:etcd-manager:latest
		pause=$(buildah from scratch)
		buildah copy "$pause" "$2/bin/busybox" /sleep
		buildah config --entrypoint '["/sleep", "365d"]' "$pause"
		buildah commit "$pause" docker-archive:pause.tar:localhost/pause:latest`, "sh", dir, vm.Debian(t))
	return dir
}

func newKubelet(t *testing.T) kubelet {
	t.Helper()
	n := newNode(t)
	images := buildImages(t)
	n.Boot()
	n.Run("systemctl start containerd")
	for _, archive := range []string{"image.tar", "pause.tar"} {
		n.Copy(filepath.Join(images, archive), "/run/image.tar")
		n.Run("ctr -n k8s.io images import /run/image.tar; rm /run/image.tar")
	}
	n.Run("systemctl start kubelet")
	// The kubelet signs its own certificate.
	return kubelet{n, &http.Client{Transport: &http.Transport{DialContext: n.DialContext, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}}
}

func (k kubelet) call(ctx context.Context, method, path string) ([]byte, error) {
	return vm.Fetch(ctx, k.api, method, "https://"+k.HostPort(10250)+path, nil)
}

// exec runs a command in a pod, by the call to the runtime that crictl exec makes.
func (k kubelet) exec(pod, command string) (out string) {
	k.t.Helper()
	data, err := k.call(k.t.Context(), http.MethodPost, "/run/kube-system/"+pod+"-guest/etcd-manager?cmd="+url.QueryEscape(command))
	return rig.Succeeded(k.t, string(data), err)
}

type container struct {
	Ready        bool
	RestartCount int
}

type pod struct {
	Metadata struct{ Name string }
	Status   struct{ ContainerStatuses []container }
}

// awaitContainer waits until the kubelet says so of a pod's container.
func (k kubelet) awaitContainer(name string, want container) {
	k.t.Helper()
	k.Await("the pod "+name, func(ctx context.Context) error {
		var pods struct{ Items []pod }
		data, err := k.call(ctx, http.MethodGet, "/pods")
		if err := errors.Join(err, json.Unmarshal(data, &pods)); err != nil {
			return err
		}
		if !slices.ContainsFunc(pods.Items, func(p pod) bool {
			return p.Metadata.Name == name+"-guest" && slices.Contains(p.Status.ContainerStatuses, want)
		}) {
			return fmt.Errorf("want %+v in %+v", want, pods.Items)
		}
		return nil
	})
}

// signal reaches the daemon that has a managers' port.
func (k kubelet) signal(name string, port int) {
	k.t.Helper()
	k.Run(fmt.Sprintf("kill -%s $(ss -Hltnp 'sport = %d' | grep -oP 'pid=\\K[0-9]+')", name, port))
}

// clear removes every pod, and the node's memory of its clusters.
func (k kubelet) clear() {
	k.t.Helper()
	k.Run("rm " + manifests + "*")
	k.Await("the pods to end", func(ctx context.Context) error {
		_, err := k.Try(ctx, `tasks=$(ctr -n k8s.io tasks list -q); test -z "$tasks"`)
		return err
	})
	k.Run("rm -r " + stateDir)
}
