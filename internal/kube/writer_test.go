package kube

import "testing"

func TestWriter(t *testing.T) {
	entry := func(manager string, second uint64, fields string) string {
		return pb(17, pb(1, manager), pb(4, pbInt(1, second)), pb(7, pb(1, fields)))
	}
	version := func(kind, data string, metadata ...string) []byte {
		return stored("v1", kind, pb(1, metadata...), pb(2, data))
	}
	a, b := entry("a", 1, "xy"), entry("b", 1, "z")
	for name, c := range map[string]struct {
		before, after []byte
		want          string
	}{
		"a creation":                    {nil, version("Service", "", a), "a"},
		"a newcomer in the same second": {version("Service", "", b), version("Service", "", a, b), "a"},
		"a later write":                 {version("Service", "", a, b), version("Service", "", entry("a", 2, "xy"), b), "a"},
		"a field taken over":            {version("Service", "", b, a), version("Service", "", entry("b", 1, "yz"), entry("a", 1, "x")), "b"},
		"twice in a second":             {version("Service", "1", a), version("Service", "2", a), "a"},
		"one of two in a second":        {version("Service", "1", a, b), version("Service", "2", a, b), ""},
		"a field removed":               {version("Service", "", a), version("Service", "", entry("a", 1, "x")), ""},
		"a deletion mark":               {version("Service", "", a), version("Service", "", a, pb(9, pbInt(1, 5))), ""},
		"a Pod bound":                   {version("Pod", "1", a), version("Pod", "2", a), ""},
		"encrypted anew":                {version("Secret", "", a), version("Secret", "", a), ""},
		"other data":                    {[]byte("1"), []byte("2"), ""},
	} {
		if got := Writer(c.before, c.after); got != c.want {
			t.Errorf("%s: %q, not %q", name, got, c.want)
		}
	}
}
