package text

import (
	"strings"
	"testing"
)

func TestAdviceGainsTheFlagsThatItNeeds(t *testing.T) {
	node := Locator{Cluster: "events", StateDir: "/it's here"}
	store := Locator{Store: "s3://b/main", EnvFile: "/env"}
	for _, c := range []struct {
		Locator
		in, want string
	}{
		{node, "run <recover --lost a>, or <reset>", `run <recover --lost a --cluster-name events --state-dir '/it'\''s here'>, or <reset --cluster-name events --state-dir '/it'\''s here'>`},
		{node, "<pool list>", `<pool list --state-dir '/it'\''s here'>`},
		{node, "<init-pki>, <status --help>, <--help>, etcd-manager reset", "<init-pki>, <status --help>, <--help>, etcd-manager reset"},
		{store, "see <status>", "see <status --env-file /env --backup-store s3://b/main>"},
		{store, "run <status> on a node, or <doctor>", "run <status> on a node, or <doctor>"},
		{store, "<get --backup-store=/b>", "<get --backup-store=/b --env-file /env>"},
	} {
		spell := strings.NewReplacer("<", "`etcd-manager ", ">", "`").Replace
		if got := c.Complete(spell(c.in)); got != spell(c.want) || c.Complete(got) != got {
			t.Errorf("%s became %s, and then %s", c.in, got, c.Complete(got))
		}
	}
}
