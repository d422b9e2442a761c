//go:build linux

package kinds

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"etcd-manager/internal/kube"
	"etcd-manager/test/rig"
)

// show runs the command for an object as it was when kubectl got it, once the store has that moment.
func (s *story) show(t *testing.T, o served, flags ...string) (out string) {
	t.Helper()
	args := append([]string{"show", "--encryption-config", s.EncryptionConfig, "--to-revision", fmt.Sprint(o.stored.ModRevision)}, flags...)
	args = append(args, o.name.Resource.String()+"/"+o.name.Name)
	if o.name.Namespace != "" {
		args = append(args, "-n", o.name.Namespace)
	}
	rig.Try(t, strings.Join(args, " "), func(context.Context) (err error) {
		out, err = s.cluster.Try(args...)
		return err
	})
	return out
}

// checkShow takes one object of each resource from the daemon's store.
func (s *story) checkShow(t *testing.T) {
	last := map[kube.Resource]served{}
	for _, o := range s.objects {
		last[o.name.Resource] = o
	}
	for _, o := range last {
		if diff := cmp.Diff(parse(t, o.json), parse(t, []byte(s.show(t, o, "--json", "--show-secrets")))); diff != "" {
			t.Errorf("%s (-kubectl +show):\n%s", o.stored.Key, diff)
		}
	}

	s.Kubectl("delete", "-n", "shop", "secret/db", "configmap/settings", "widget/one")
	s.Apply(strings.Join([]string{
		s.show(t, s.object(t, "secrets", "db"), "--show-secrets"),
		s.show(t, s.object(t, "configmaps", "settings")),
		s.show(t, s.object(t, "widgets", "one")),
	}, "---\n"))
	s.checkData(t)
}

func (s *story) checkHiddenSecret(t *testing.T) {
	secret := s.object(t, "secrets", "db")
	if seal, _ := kube.SealOf(secret.stored.Value); seal != (kube.Seal{Provider: "aesgcm", KeyName: "key1"}) {
		t.Errorf("the Secret's seal is %v", seal)
	}
	for _, hidden := range []string{s.show(t, secret), s.show(t, secret, "--json")} {
		if strings.Contains(hidden, "hunter2") || strings.Contains(hidden, "aHVudGVyMg") {
			t.Errorf("the password shows:\n%s", hidden)
		}
		for _, manifest := range []string{hidden, strings.NewReplacer("name: db", "name: new", `"name": "db"`, `"name": "new"`).Replace(hidden)} {
			for _, how := range [][]string{{"--validate=false"}, {"--server-side", "--force-conflicts"}} {
				// Server-side apply refuses any JSON earlier, for its managedFields.
				if _, err := s.TryApply(manifest, how...); err == nil || !strings.Contains(err.Error(), "illegal base64") && !strings.Contains(err.Error(), "managedFields must be nil") {
					t.Errorf("kubectl apply %s says %v to:\n%s", how, err, manifest)
				}
			}
		}
	}
}
