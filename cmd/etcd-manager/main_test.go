package main

import (
	"os"
	"testing"

	"etcd-manager/backup/restore"
	"etcd-manager/internal/etcd"
)

// asMain is the variable that makes the test binary the real program.
const asMain = "TEST_BINARY_AS_MAIN"

func TestMain(m *testing.M) {
	if etcd.IsBuiltIn(os.Args) || restore.IsChild(os.Args) || os.Getenv(asMain) != "" {
		main()
		return
	}
	m.Run()
}
