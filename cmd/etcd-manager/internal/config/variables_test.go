package config

import (
	"slices"
	"strings"
	"testing"

	"etcd-manager/internal/text"
)

func TestEverySettingHasItsVariable(t *testing.T) {
	for _, s := range flatten(allGroups()...) {
		// No setting takes a control character.
		variable := "ETCD_MANAGER_" + strings.ToUpper(strings.ReplaceAll(s.name, "-", "_"))
		if _, err := tryLoad([]string{"ETCD_MANAGER_CLUSTER_NAME=etcd", variable + "=a\x01"}); s.name != "backup-recipient" && (err == nil || !strings.HasPrefix(err.Error(), variable+":")) {
			t.Errorf("%s gave %v", variable, err)
		}
	}
}

func TestVariablesAloneSetADaemonUp(t *testing.T) {
	file := write(t, "ETCD_MANAGER_V=4\nETCD_MANAGER_ENV_FILE=/other\nETCD_MANAGER_VOLUME_TAG=a=1, b\n")
	d := mustLoad(t, "", "ETCD_MANAGER_ENV_FILE="+file, "ETCD_MANAGER_CLUSTER_NAME=etcd", "ETCD_MANAGER_BACKUP_STORE=s3://b/p", "ETCD_MANAGER_STATE_DIR=/state",
		"ETCD_MANAGER_VOLUME_PROVIDER=scaleway", "ETCD_MANAGER_CLOUD_API_URL=http://127.0.0.1:1/")
	c := d.Clusters[0]
	if d.Verbosity != 4 || d.StateDir != "/state" || d.EnvFile != file || !slices.Equal(c.VolumeTags, []string{"a=1", "b"}) || c.CloudAPIURL != "http://127.0.0.1:1" || len(d.IdleVariables) > 0 {
		t.Errorf("the settings are %+v", d)
	}
}

func TestVariablesWithNoEffectAreNamed(t *testing.T) {
	d := mustLoad(t, minimal+"--v=6 --grpc-port=3996", "ETCD_MANAGER_V=2", "ETCD_MANAGER_GRPC_PORT=3996", "ETCD_MANAGER_BACKUP_RECIPIENTS=age1secret",
		"ETCD_MANAGER_METRICS_PORT=9300", "ETCD_MANAGER_SERVICE_HOST=10.0.0.1")
	want := []string{
		"ETCD_MANAGER_V has no effect, since --v is given too",
		"ETCD_MANAGER_BACKUP_RECIPIENTS is no setting: did you mean ETCD_MANAGER_BACKUP_RECIPIENT?",
		"ETCD_MANAGER_METRICS_PORT is no setting: did you mean ETCD_MANAGER_ETCD_MANAGER_METRICS_PORT?",
		"ETCD_MANAGER_SERVICE_HOST is no setting",
	}
	if d.Verbosity != 6 || !slices.Equal(d.IdleVariables, want) {
		t.Errorf("the verbosity is %d, and the notes are %q", d.Verbosity, d.IdleVariables)
	}
}

func TestACommandsFlagsWinOverItsVariables(t *testing.T) {
	got := WithVariables(text.Locator{Cluster: "etcd"}, []string{"ETCD_MANAGER_CLUSTER_NAME=other", "ETCD_MANAGER_BACKUP_STORE=/store"})
	if want := (text.Locator{Cluster: "etcd", Store: "/store"}); got != want {
		t.Errorf("got %+v", got)
	}
}
