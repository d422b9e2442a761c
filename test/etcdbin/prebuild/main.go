// Prebuild fills the cache of etcd releases, so that no test spends its time
// limit on a build. It prints the path of each program.
package main

import (
	"context"
	"fmt"
	"os"

	"etcd-manager/test/etcdbin"
)

func main() {
	for _, program := range [][2]string{
		{"etcd", etcdbin.V37}, {"etcdctl", etcdbin.V37}, {"etcdutl", etcdbin.V37},
		{"etcd", etcdbin.V36}, {"etcd", etcdbin.V35}, {"etcd", etcdbin.V35Old},
	} {
		path, err := etcdbin.Build(context.Background(), program[0], program[1])
		if err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		fmt.Println(path)
	}
}
