package pki

import (
	"crypto/hmac"
	"crypto/sha256"
)

// Secret derives a key for one purpose, which every holder of the same CA shares. It
// changes when that CA's key does, and is nil if TLS is off.
func (a *Authority) Secret(purpose string) []byte {
	for _, c := range a.all() {
		if keys, _ := c.read(); keys != nil { // Problem reports files that are broken.
			mac := hmac.New(sha256.New, keys.keyFile)
			mac.Write([]byte(purpose))
			return mac.Sum(nil)
		}
	}
	return nil
}
