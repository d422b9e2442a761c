package etcd

import "strings"

// CipherSuites names those to which env limits etcd, and none if it sets no limit.
func CipherSuites(env []string) []string {
	return strings.FieldsFunc(given(env)["CIPHER_SUITES"], func(r rune) bool { return r == ',' })
}
