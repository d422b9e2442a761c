package kube

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"strings"

	"golang.org/x/crypto/nacl/secretbox"
)

const sealMark = "k8s:enc:"

// Seal says how a value was encrypted at rest. It is readable without any key.
type Seal struct {
	// Provider is aescbc, aesgcm, secretbox, kms:v1 or kms:v2.
	Provider string `json:"provider"`
	KeyName  string `json:"keyName"`
}

func (s Seal) String() string { return word(s.Provider) + " key " + word(s.KeyName) }

// header starts each value that has the seal.
func (s Seal) header() string {
	if s.isKMS() {
		return sealMark + s.Provider + ":" + s.KeyName + ":"
	}
	return sealMark + s.Provider + ":v1:" + s.KeyName + ":"
}

func (s Seal) isKMS() bool { return strings.HasPrefix(s.Provider, "kms:") }

// SealOf reports whether a value is encrypted, and how. A damaged header gives an empty seal.
func SealOf(value []byte) (Seal, bool) {
	const longestHeader = 512
	rest, sealed := bytes.CutPrefix(value, []byte(sealMark))
	if !sealed {
		return Seal{}, false
	}
	parts := bytes.SplitN(rest[:min(len(rest), longestHeader)], []byte(":"), 4)
	if len(parts) < 4 {
		return Seal{}, true
	}
	provider, version := string(parts[0]), string(parts[1])
	if provider == "kms" || version != "v1" {
		provider += ":" + version
	}
	return Seal{provider, string(parts[2])}, true
}

// SealedError says why an encrypted value stays closed.
type SealedError struct {
	Seal   Seal
	Reason string
}

func (e *SealedError) Error() string { return "encrypted with " + e.Seal.String() + ": " + e.Reason }

// secretKey is one key of the API server's configuration. A KMS provider's has no secret.
type secretKey struct {
	seal   Seal
	secret []byte
}

// open decrypts what follows the header.
func (k secretKey) open(etcdKey string, body []byte) ([]byte, bool) {
	if k.seal.Provider == "secretbox" {
		const nonceSize = 24
		if len(body) < nonceSize {
			return nil, false
		}
		return secretbox.Open(nil, body[nonceSize:], (*[nonceSize]byte)(body), (*[32]byte)(k.secret))
	}
	block, err := aes.NewCipher(k.secret)
	if err != nil {
		return nil, false
	}
	if k.seal.Provider == "aescbc" {
		return openCBC(block, body)
	}
	gcm, err := cipher.NewGCMWithRandomNonce(block)
	if err != nil {
		return nil, false
	}
	plain, err := gcm.Open(nil, nil, body, []byte(etcdKey))
	return plain, err == nil
}

func openCBC(block cipher.Block, body []byte) ([]byte, bool) {
	if len(body) < 2*aes.BlockSize || len(body)%aes.BlockSize != 0 {
		return nil, false
	}
	padded := make([]byte, len(body)-aes.BlockSize)
	cipher.NewCBCDecrypter(block, body[:aes.BlockSize]).CryptBlocks(padded, body[aes.BlockSize:])
	padding := padded[len(padded)-1]
	plain, ok := bytes.CutSuffix(padded, bytes.Repeat([]byte{padding}, int(padding)))
	if !ok || padding == 0 || padding > aes.BlockSize {
		return nil, false
	}
	// CBC proves nothing: one wrong key in 256 leaves good padding.
	_, err := ReadMeta(plain)
	return plain, err == nil
}
