package kit

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"etcd-manager/test/fakecloud"
	"etcd-manager/test/need"
	"etcd-manager/volumes"
)

func restOn(handler http.HandlerFunc) REST {
	s := volumes.Settings{Transport: fakecloud.Transport{Handler: handler}}
	return REST{Caller: NewCaller(s), Client: APIClient(s, "", nil), Base: "http://127.0.0.1:1"}
}

func TestALinkStaysOnTheBasesHost(t *testing.T) {
	for link, want := range map[string]string{
		"https://other.test/v1/disks?page=2": "http://proxy.test/front/v1/disks?page=2",
		"http://proxy.test/front/v1/disks":   "http://proxy.test/front/v1/disks",
		"/disks/a%2Fb":                       "http://proxy.test/front/v1/disks/a%2Fb",
		"@other.test":                        "",
	} {
		base, err := Override("https://api.test/v1/", "http://proxy.test/front/", "--cloud-api-url")
		need.NoError(t, err)
		if got, err := (REST{Base: base}).url(Request{Link: link}); got != want || (err != nil) != (want == "") {
			t.Errorf("%s leads to %q, %v", link, got, err)
		}
	}
}

func TestAChangeIsRepeatedOnlyWhenTurnedAway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for said, want := range map[string]int{"slow down": 5, "locked": 5, "no": 1} {
			tries := 0
			api := restOn(func(w http.ResponseWriter, _ *http.Request) {
				tries++
				http.Error(w, said, http.StatusForbidden)
			})
			api.Caller.Throttled = func(_ int, body []byte) bool { return string(body) == "slow down\n" }
			api.Caller.Busy = func(_ int, body []byte) bool { return string(body) == "locked\n" }
			if _, err := api.Do(t.Context(), Request{Once: true}); Refused(err).Status != http.StatusForbidden || tries != want {
				t.Errorf("%q was tried %d times: %v", said, tries, err)
			}
		}
	})
}

func TestATokenIsRenewedAndNeverShown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		issued, accepted := 1, "token-1"
		api := restOn(func(w http.ResponseWriter, r *http.Request) {
			if got := r.Header.Get("Token"); got != accepted {
				http.Error(w, "\x1b[2J"+got+" is wrong", http.StatusUnauthorized)
			}
		})
		api.Renew = func() { issued++ }
		api.Authorize = func(r *http.Request, _ []byte) error {
			token := fmt.Sprint("token-", issued)
			api.Caller.Secrets.Add(token)
			r.Header.Set("Token", token)
			return nil
		}
		for _, accepted = range []string{"token-1", "token-1", "token-2"} {
			_, err := api.Do(t.Context(), Request{})
			need.NoError(t, err)
		}
		accepted = "another"
		_, err := api.Do(t.Context(), Request{})
		need.Error(t, err, "[secret] is wrong")
		if strings.Contains(err.Error(), "\x1b") {
			t.Errorf("the error is %q", err)
		}
	})
}

func TestPagesThatGoRoundAreAnError(t *testing.T) {
	next := map[string]string{"": "a", "a": "b", "b": "a"}
	all, err := Pages(func(token string) ([]string, string, error) { return []string{token}, next[token], nil })
	if len(all) != 3 || err == nil {
		t.Errorf("got %q, %v", all, err)
	}
}
