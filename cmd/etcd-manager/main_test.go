package main

import (
	"os"
	"testing"

	"etcd-manager/backup"
	"etcd-manager/internal/etcd"
)

func TestMain(m *testing.M) {
	if etcd.IsBuiltIn(os.Args) || backup.IsChild(os.Args) {
		main()
		return
	}
	m.Run()
}
