package kube

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/crypto/nacl/secretbox"

	"etcd-manager/test/need"
)

const (
	secret    = "0123456789abcdef0123456789abcdef"
	secretsAt = "/registry/secrets/shop/db"
)

// config has one entry for each "resource: providers".
func config(entries ...string) string {
	file := "kind: EncryptionConfiguration\nresources:\n"
	for _, entry := range entries {
		resource, providers, _ := strings.Cut(entry, ": ")
		file += fmt.Sprintf("- resources: [%q]\n  providers: [%s]\n", resource, providers)
	}
	return file
}

func provider(kind, name, secret string) string {
	return fmt.Sprintf("{%s: {keys: [{name: %q, secret: %q}]}}", kind, name, base64.StdEncoding.EncodeToString([]byte(secret)))
}

func keyring(t testing.TB, entries ...string) *Keyring {
	t.Helper()
	k, err := ParseEncryptionConfig([]byte(config(entries...)))
	need.NoError(t, err)
	return k
}

func encrypt(t testing.TB, kind, name, key string, plain []byte) []byte {
	header, nonce := []byte("k8s:enc:"+kind+":v1:"+name+":"), []byte(secret)
	block, err := aes.NewCipher([]byte(secret))
	need.NoError(t, err)
	switch kind {
	case "secretbox":
		return secretbox.Seal(append(header, nonce[:24]...), plain, (*[24]byte)(nonce), (*[32]byte)([]byte(secret)))
	case "aesgcm":
		gcm, err := cipher.NewGCM(block)
		need.NoError(t, err)
		return gcm.Seal(append(header, nonce[:12]...), nonce[:12], plain, []byte(key))
	}
	padding := 16 - len(plain)%16
	padded := append(bytes.Clone(plain), bytes.Repeat([]byte{byte(padding)}, padding)...)
	cipher.NewCBCEncrypter(block, nonce[:16]).CryptBlocks(padded, padded)
	return append(append(header, nonce[:16]...), padded...)
}

func TestEachProviderOpensOnlyWithItsKey(t *testing.T) {
	plain := storedSecret("hunter2")
	for _, kind := range []string{"aesgcm", "aescbc", "secretbox"} {
		value := encrypt(t, kind, "k1", secretsAt, plain)
		if seal, sealed := SealOf(value); !sealed || seal != (Seal{kind, "k1"}) {
			t.Errorf("the seal of %s is %v", kind, seal)
		}
		k := keyring(t, "secrets: "+provider(kind, "k1", strings.ToUpper(secret))+","+provider(kind, "k1", secret))
		if got, err := k.Open(secretsAt, value); err != nil || !bytes.Equal(got, plain) {
			t.Errorf("%s: %v", kind, err)
		}
		if _, err := k.Open(secretsAt+"2", value); (err != nil) != (kind == "aesgcm") {
			t.Errorf("%s at another key: %v", kind, err)
		}
		// Enough that some leave good CBC padding.
		for i := range 1000 {
			wrong := &Keyring{[]rule{{keys: []secretKey{{Seal{kind, "k1"}, fmt.Appendf(nil, "%032d", i)}}}}}
			if _, err := wrong.Open(secretsAt, value); err == nil {
				t.Fatalf("%s opens with wrong key %d", kind, i)
			}
		}
	}
}

func TestWhyAValueStaysClosed(t *testing.T) {
	value, k := encrypt(t, "aesgcm", "old", secretsAt, nil), keyring(t, "secrets: "+provider("aesgcm", "new", secret))
	for _, c := range []struct {
		keyring     *Keyring
		value, want string
	}{
		{nil, string(value), "aesgcm key old: give the API server's file with --encryption-config"},
		{k, string(value), "has no such key"},
		{k, "k8s:enc:aesgcm:v1:new:short", "does not open it"},
		{k, "k8s:enc:kms:v2:vault:\x00", "kms:v2 key vault: only the KMS plugin"},
		{k, "k8s:enc:aes", "header is damaged"},
	} {
		_, err := c.keyring.Open(secretsAt, []byte(c.value))
		if _, ok := errors.AsType[*SealedError](err); !ok || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q: %v", c.value, err)
		}
	}
}

func TestServes(t *testing.T) {
	plain, gcm := storedSecret("a"), provider("aesgcm", "k1", secret)
	sealed, kms := encrypt(t, "aesgcm", "k1", secretsAt, plain), []byte("k8s:enc:kms:v2:vault:x")
	for i, c := range []struct {
		entries []string
		value   []byte
		serves  bool
	}{
		{[]string{"secrets: " + gcm}, sealed, true},
		{[]string{"secrets: " + gcm}, plain, false},
		{[]string{"secrets: " + gcm + ", {identity: {}}"}, plain, true},
		{[]string{"secrets: {identity: {}}", "secrets: " + gcm}, sealed, true},
		{[]string{"configmaps: " + gcm}, sealed, false},
		{[]string{"configmaps: " + gcm}, plain, true},
		{[]string{"*.: " + gcm}, sealed, true},
		{[]string{"*.apps: " + gcm}, sealed, false},
		{[]string{"secrets: {identity: {}}", "*.*: " + gcm}, sealed, false},
		{[]string{"secrets: {kms: {apiVersion: v2, name: vault}}"}, kms, true},
		{[]string{"secrets: {kms: {name: vault}}"}, kms, false},
	} {
		if err := keyring(t, c.entries...).Serves(Resource{Plural: "secrets"}, secretsAt, c.value); (err == nil) != c.serves {
			t.Errorf("case %d: %v", i, err)
		}
	}
}

func TestConfigurationFiles(t *testing.T) {
	good := config("secrets: " + provider("aescbc", "k1", secret))
	if _, err := ParseEncryptionConfig([]byte("\ufeff" + strings.ReplaceAll(good, "\n", "\r\n"))); err != nil {
		t.Errorf("as Windows saves it: %v", err)
	}
	for file, want := range map[string]string{
		"":                         "--encryption-provider-config",
		"kind: Config":             "--encryption-provider-config",
		"hunter2":                  "see line 1",
		config("secrets: hunter2"): "see line 4",
		config("secrets: {aescbc: {keys: [{name: a, secret: hunter2!}]}}"): "aescbc key a is not base64",
		config("secrets: " + provider("secretbox", "a", secret[:16])):      "has 16 bytes",
		config("secrets: {rot13: {}}"):                                     "resources[0].providers[0]: it is none of",
	} {
		if _, err := ParseEncryptionConfig([]byte(file)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter") {
			t.Errorf("%q: %v", file, err)
		}
	}
}

func FuzzOpen(f *testing.F) {
	all := config("*.*: " + provider("aesgcm", "k", secret) + "," + provider("aescbc", "k", secret) + "," + provider("secretbox", "k", secret))
	for _, kind := range []string{"aesgcm", "aescbc", "secretbox"} {
		f.Add([]byte(all), encrypt(f, kind, "k", secretsAt, storedSecret("a")))
	}
	f.Fuzz(func(t *testing.T, file, value []byte) {
		k, _ := ParseEncryptionConfig(file)
		_, err := k.Open(secretsAt, value)
		if err != nil && !printable(err.Error()) {
			t.Errorf("the error is %q", err)
		}
		if seal, _ := SealOf(value); err != nil && !seal.isKMS() && k.Serves(Resource{Plural: "secrets"}, secretsAt, value) == nil {
			t.Errorf("it is served, though %v", err)
		}
	})
}
