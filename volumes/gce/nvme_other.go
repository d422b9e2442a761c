//go:build !linux

package gce

import "errors"

func identifyNamespace(string) ([]byte, error) { return nil, errors.ErrUnsupported }
