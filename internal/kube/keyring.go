package kube

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"etcd-manager/internal/text"
)

// Keyring has the keys of kube-apiserver's EncryptionConfiguration. A nil one has none.
type Keyring struct{ rules []rule }

// rule is what the API server reads some resources with.
type rule struct {
	resources []string
	keys      []secretKey
	identity  bool
}

type keyList struct {
	Keys []struct{ Name, Secret string }
}

type providerConfig struct {
	AESGCM, AESCBC, Secretbox *keyList
	Identity                  *struct{}
	KMS                       *struct {
		Name       string
		APIVersion string `yaml:"apiVersion"`
	}
}

// ParseEncryptionConfig reads the file of kube-apiserver's --encryption-provider-config.
// Its errors quote no key.
func ParseEncryptionConfig(file []byte) (*Keyring, error) {
	const wanted = "give the file that kube-apiserver's --encryption-provider-config names"
	var config struct {
		Kind      string
		Resources []struct {
			Resources []string
			Providers []providerConfig
		}
	}
	if err := yaml.Unmarshal(text.Decode(file), &config); err != nil {
		return nil, fmt.Errorf("this is not the YAML of an EncryptionConfiguration%s; %s", lineOf(err), wanted)
	}
	if config.Kind != "EncryptionConfiguration" && config.Kind != "EncryptionConfig" || len(config.Resources) == 0 {
		return nil, errors.New("this is not an EncryptionConfiguration with resources; " + wanted)
	}
	k := &Keyring{}
	for i, entry := range config.Resources {
		r := rule{resources: entry.Resources}
		for j, provider := range entry.Providers {
			if err := r.add(provider); err != nil {
				return nil, fmt.Errorf("resources[%d].providers[%d]: %w", i, j, err)
			}
		}
		k.rules = append(k.rules, r)
	}
	return k, nil
}

// lineOf keeps only the place of a YAML error, whose text may quote a key.
func lineOf(err error) string {
	var line int
	_, rest, _ := strings.Cut(err.Error(), "line ")
	if _, err := fmt.Sscanf(rest, "%d", &line); err != nil {
		return ""
	}
	return fmt.Sprintf(" (see line %d)", line)
}

func (r *rule) add(p providerConfig) error {
	switch {
	case p.Identity != nil:
		r.identity = true
	case p.KMS != nil && p.KMS.APIVersion == "v2":
		r.keys = append(r.keys, secretKey{seal: Seal{"kms:v2", p.KMS.Name}})
	case p.KMS != nil:
		r.keys = append(r.keys, secretKey{seal: Seal{"kms:v1", p.KMS.Name}})
	case p.AESGCM != nil:
		return r.addKeys("aesgcm", p.AESGCM, 16, 24, 32)
	case p.AESCBC != nil:
		return r.addKeys("aescbc", p.AESCBC, 16, 24, 32)
	case p.Secretbox != nil:
		return r.addKeys("secretbox", p.Secretbox, 32)
	default:
		return errors.New("it is none of aesgcm, aescbc, secretbox, kms and identity: {}")
	}
	return nil
}

func (r *rule) addKeys(provider string, list *keyList, sizes ...int) error {
	for _, key := range list.Keys {
		seal := Seal{provider, key.Name}
		secret, err := base64.StdEncoding.DecodeString(key.Secret)
		if err != nil {
			return fmt.Errorf("the secret of %s is not base64", seal)
		}
		if !slices.Contains(sizes, len(secret)) {
			return fmt.Errorf("the secret of %s has %d bytes, and should have 32", seal, len(secret))
		}
		r.keys = append(r.keys, secretKey{seal, secret})
	}
	return nil
}

// Open decrypts the value of an etcd key with any key of the file. A value that is
// not encrypted comes back as it is. The error is a *SealedError.
func (k *Keyring) Open(key string, value []byte) ([]byte, error) {
	seal, sealed := SealOf(value)
	switch {
	case !sealed:
		return value, nil
	case seal == Seal{}:
		return nil, &SealedError{seal, "its header is damaged"}
	case seal.isKMS():
		return nil, &SealedError{seal, "only the KMS plugin can open it"}
	case k == nil:
		return nil, &SealedError{seal, "give the API server's file with --encryption-config"}
	}
	reason := "the encryption configuration has no such key; give the file that was in use then"
	for _, r := range k.rules {
		for _, secret := range r.keys {
			if body, found := bytes.CutPrefix(value, []byte(secret.seal.header())); found {
				if plain, ok := secret.open(key, body); ok {
					return plain, nil
				}
				reason = "the key of that name does not open it; it has another secret now, or the value is damaged"
			}
		}
	}
	return nil, &SealedError{seal, reason}
}

// Serves says why an API server with this configuration could not read a value of
// a resource, or nil. A KMS value passes by its provider's name, and with no keyring
// only a plain value does.
func (k *Keyring) Serves(r Resource, key string, value []byte) error {
	seal, sealed := SealOf(value)
	if k == nil {
		_, err := k.Open(key, value)
		return err
	}
	applies := k.ruleFor(r)
	switch {
	case !sealed && !applies.identity:
		return fmt.Errorf("it is not encrypted, and the encryption configuration has no identity provider for %s", word(r.String()))
	case seal.isKMS() && slices.ContainsFunc(applies.keys, func(s secretKey) bool { return s.seal == seal }):
		return nil
	case seal.isKMS():
		return &SealedError{seal, "the encryption configuration has no such provider for " + word(r.String())}
	}
	if _, err := k.Open(key, value); err != nil {
		return err
	}
	if _, err := (&Keyring{[]rule{applies}}).Open(key, value); err != nil {
		return &SealedError{seal, "the encryption configuration does not use that key for " + word(r.String())}
	}
	return nil
}

// ruleFor joins the entries that name a resource, as the API server does. The first
// name that covers the resource decides, and one that none covers is stored plain.
func (k *Keyring) ruleFor(r Resource) (joined rule) {
	covering := []string{r.String(), r.Plural + "." + r.Group, "*." + r.Group, "*.*"}
	decisive := ""
	for _, entry := range k.rules {
		for _, name := range entry.resources {
			if name = strings.ToLower(name); decisive == "" && slices.Contains(covering, name) || decisive != "" && name == decisive {
				decisive = name
				joined.keys, joined.identity = append(joined.keys, entry.keys...), joined.identity || entry.identity
			}
		}
	}
	joined.identity = joined.identity || decisive == ""
	return joined
}
