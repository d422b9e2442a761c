package config

import "etcd-manager/internal/redact"

// Redactor hides the secrets of these settings. Those that came over the socket lack the
// hooks' URLs, which the daemon has then hidden itself.
func (d Daemon) Redactor() *redact.Redactor {
	var secrets []string
	for _, c := range d.Clusters {
		secrets = append(secrets, c.HeartbeatURL.Secret(), c.NotifyURL.Secret())
	}
	return redact.New(d.Env, secrets...)
}
