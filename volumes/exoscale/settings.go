package exoscale

import (
	"errors"
	"fmt"
	"net/url"
	"strings"

	"etcd-manager/internal/model"
	"etcd-manager/volumes/internal/kit"
)

// settings is what the environment says.
type settings struct {
	key, secret string
	zone        string   // Empty if not given.
	endpoint    *url.URL // Nil for the real service.
}

func readSettings(env model.Env) (settings, error) {
	s := settings{key: env.Get("EXOSCALE_API_KEY"), secret: env.Get("EXOSCALE_API_SECRET"), zone: strings.ToLower(env.Get("EXOSCALE_ZONE"))}
	if s.key == "" || s.secret == "" {
		return s, errors.New("no Exoscale API key: set both EXOSCALE_API_KEY and EXOSCALE_API_SECRET")
	}
	if strings.ContainsFunc(s.key, func(r rune) bool { return r <= ' ' || r > '~' || r == ',' }) {
		return s, errors.New("EXOSCALE_API_KEY holds a blank, a comma or a special character: copy the key again")
	}
	if s.zone != "" && !zonePattern.MatchString(s.zone) {
		return s, fmt.Errorf("EXOSCALE_ZONE %.40q is not a zone: write a name like ch-gva-2", s.zone)
	}
	var err error
	if s.endpoint, err = parseEndpoint(env.Get("EXOSCALE_API_ENDPOINT")); err != nil || s.endpoint == nil {
		return s, err
	}
	if m := hostPattern.FindStringSubmatch(s.endpoint.Hostname()); m != nil && s.zone != "" && m[1] != s.zone {
		return s, fmt.Errorf("EXOSCALE_API_ENDPOINT is that of zone %s, but EXOSCALE_ZONE is %s: correct one, or unset the endpoint", m[1], s.zone)
	}
	return s, nil
}

// parseEndpoint keeps scheme and host. It takes no other path than /v2, since
// the path is signed and egoscale v2 drops it. The text may hold a password, so
// the error does not repeat it.
func parseEndpoint(text string) (*url.URL, error) {
	if text == "" {
		return nil, nil
	}
	u := kit.ParseBaseURL(text)
	if u == nil || strings.TrimSuffix(strings.TrimRight(u.Path, "/"), "/v2") != "" {
		return nil, errors.New("EXOSCALE_API_ENDPOINT is not a base URL: write it like https://api-ch-gva-2.exoscale.com, with or without /v2")
	}
	return &url.URL{Scheme: u.Scheme, Host: u.Host}, nil
}
