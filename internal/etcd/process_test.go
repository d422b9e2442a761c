package etcd

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"k8s.io/klog/v2"

	"etcd-manager/test/etcdbin"
	"etcd-manager/test/need"
)

func TestEnvironment(t *testing.T) {
	ignored := []string{"ETCD_CONFIG_FILE", "ETCD_DATA_DIR", "ETCD_FORCE_NEW_CLUSTER", "ETCD_INITIAL_CLUSTER_TOKEN",
		"ETCD_NAME", "ETCD_PEER_CLIENT_CERT_AUTH", "ETCD_ROOT_PASSWORD", "ETCD_VERSION", "ETCD_WAL_DIR"}
	env := []string{"GOGC=50", "ETCD_QUOTA_BACKEND_BYTES=1", "ETCD_QUOTA_BACKEND_BYTES= 4096\r", "ETCD_EXPERIMENTAL_COMPACT_HASH_CHECK_ENABLED=false"}
	for _, name := range append([]string{"SCW_SECRET_KEY", "NOTIFY_SOCKET", "ETCD_MANAGER_CERT_DURATION"}, ignored...) {
		env = append(env, name+"=leak")
	}
	got, err := Config{Binary: BuiltIn(), Name: "a", DataDir: "/data", Env: env}.environment()
	need.NoError(t, err)
	want := []string{"ETCD_DATA_DIR=/data", "ETCD_FEATURE_GATES=CompactHashCheck=false,InitialCorruptCheck=true",
		"ETCD_INITIAL_CLUSTER_STATE=new", "ETCD_NAME=a", "ETCD_QUOTA_BACKEND_BYTES=4096", "GOGC=50"}
	if !slices.Equal(got, want) {
		t.Errorf("etcd would get %q", got)
	}
	if !slices.Equal(CheckEnv(env), ignored) || Quota(env) != 4096 || Quota(nil) != 2<<30 {
		t.Errorf("ignored %q, with a quota of %d", CheckEnv(env), Quota(env))
	}
}

type recorder struct {
	mu   sync.Mutex
	text strings.Builder
}

func (r *recorder) logger(verbosity int) logr.Logger {
	return funcr.New(func(_, args string) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.text.WriteString(args + "\n")
	}, funcr.Options{Verbosity: verbosity})
}

func (r *recorder) String() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.text.String()
}

func TestOneEnvironmentServesEveryVersion(t *testing.T) {
	t.Parallel()
	for _, version := range []string{etcdbin.V35Old, etcdbin.V35, etcdbin.V36, etcdbin.V37} {
		n := newNode(t, release(t, version), "n")
		n.Env = append(n.Env, "ETCD_EXPERIMENTAL_INITIAL_CORRUPT_CHECK=true", "ETCD_EXPERIMENTAL_CORRUPT_CHECK_TIME=1h", "ETCD_CORRUPT_CHECK_TIME=2h",
			"ETCD_FEATURE_GATES=FastLeaseKeepAlive=true, SetMemberLocalAddr=false", "ETCD_ENABLE_V2=false", "ETCD_V2_DEPRECATION=not-yet",
			"ETCD_VERSION=3.5.1", "ETCD_UNKNOWN=hunter2")
		var log recorder
		var err error
		n.process, err = Start(klog.NewContext(t.Context(), log.logger(2)), n.Config)
		need.NoError(t, err)
		t.Cleanup(n.process.Kill)
		n.serving()
		n.process.Kill()
		wants := []string{`"source"="etcd"`, "ETCD_UNKNOWN", `"corrupt-check-time-interval"="2h0m0s"`, "InitialCorruptCheck=true", "CompactHashCheck=true"}
		if n.Binary.Actual.Minor == 5 {
			wants[3], wants[4] = `"initial-corrupt-check"="true"`, `"compact-check-time-enabled"="true"`
		}
		for _, want := range wants {
			if !strings.Contains(log.String(), want) {
				t.Errorf("the log of %s lacks %s", version, want)
			}
		}
		if strings.Contains(log.String(), "hunter2") {
			t.Errorf("%s: a variable's value reached the log", version)
		}
	}
}

func TestStuckLogNeverBlocksEtcd(t *testing.T) {
	t.Parallel()
	var log recorder
	log.mu.Lock()
	o := newOutput(log.logger(0))
	for range 10 * queueLines {
		fmt.Fprintln(o, `{"level":"warn","msg":"loud"}`+"\n"+`{"level":"info","msg":"routine"}`)
	}
	fmt.Fprintln(o, strings.Repeat("x", 100*maxLine))
	fmt.Fprint(o, `{"level":"fatal","msg":"discovery failed",`)
	fmt.Fprint(o, `"error":"walpb: crc mismatch"}`)
	o.close()
	if exit := o.exitLog.exit("", true); exit != (Exit{Message: "walpb: crc mismatch"}) || cap(o.partial) > 2*maxLine {
		t.Errorf("ended with %+v, holding %d bytes", exit, cap(o.partial))
	}
	log.mu.Unlock()
	<-o.flushed
	if text := log.String(); !strings.Contains(text, "loud") || !strings.Contains(text, "Dropped") || strings.Contains(text, "routine") {
		t.Errorf("logged %.500s", text)
	}
}

func FuzzOutput(f *testing.F) {
	f.Add(`{"level":"fatal","msg":"a\nb","error":{"x":1}}` + "\npanic: \x1b\xff\n" + `{"level":"wa`)
	f.Fuzz(func(t *testing.T, text string) {
		o := newOutput(logr.Discard())
		fmt.Fprint(o, text)
		o.close()
		if m := o.exitLog.exit("exit status 1", true).Message; m == "" || len(m) > maxMessage+3 || strings.ContainsAny(m, "\n\x1b") {
			t.Errorf("the message is %q", m)
		}
	})
}

func TestStopKillsAHungEtcd(t *testing.T) {
	t.Parallel()
	n := newCluster(t, BuiltIn(), 1)[0]
	if group, err := syscall.Getpgid(n.process.PID()); err != nil || group != n.process.PID() {
		t.Errorf("etcd is in process group %d, %v", group, err)
	}
	need.NoError(t, n.process.cmd.Process.Signal(syscall.SIGSTOP))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	n.process.Stop(ctx)
	if n.process.Exit() == (Exit{}) || syscall.Kill(n.process.PID(), 0) == nil {
		t.Error("Stop returned while etcd was there")
	}
}

// The daemon here is a copy of the test program, which deletes its own file first.
func TestEtcdDiesWithTheDaemon(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has a parent-death signal")
	}
	n := newNode(t, BuiltIn(), "n")
	if url := os.Getenv("DAEMON_CLIENT_URL"); url != "" {
		need.NoError(t, os.Remove(os.Args[0]))
		n.ClientURLs, n.ListenClientURLs = []string{url}, []string{url}
		started := make(chan struct{})
		go func() {
			runtime.LockOSThread() // This thread ends with the goroutine, and etcd must not.
			defer close(started)
			n.start()
		}()
		<-started
		<-n.process.Done()
		return
	}
	t.Parallel()
	self, err := os.ReadFile("/proc/self/exe")
	need.NoError(t, err)
	dir := t.TempDir()
	writeProgram(t, filepath.Join(dir, "daemon"), self)
	daemon := exec.CommandContext(t.Context(), filepath.Join(dir, "daemon"), "-test.run=^"+t.Name()+"$")
	daemon.Env = []string{"DAEMON_CLIENT_URL=" + n.ClientURLs[0], "TMPDIR=" + dir}
	need.NoError(t, daemon.Start())
	need.Eventually(t, patience, "etcd to serve", func(ctx context.Context) error { _, err := n.Status(ctx); return err })
	need.NoError(t, daemon.Process.Kill())
	_ = daemon.Wait()
	need.Eventually(t, patience, "etcd to free its port", func(context.Context) error {
		l, err := net.Listen("tcp", strings.TrimPrefix(n.ClientURLs[0], "http://"))
		if err == nil {
			_ = l.Close()
		}
		return err
	})
}

// writeProgram keeps other tests from forking meanwhile, which would leave the file "busy".
func writeProgram(t *testing.T, path string, content []byte) {
	syscall.ForkLock.Lock()
	defer syscall.ForkLock.Unlock()
	need.NoError(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, content, 0o755)))
}

func TestFinder(t *testing.T) {
	dir := etcdbin.Dir(t, etcdbin.V35)
	need.NoError(t, os.Symlink("etcd-v"+etcdbin.V35, filepath.Join(dir, "etcd-v3.5.1")))
	runs, nested := filepath.Join(dir, "runs"), filepath.Join(dir, "etcd-v3.6.2/usr/local/bin/etcd")
	writeProgram(t, nested, []byte("#!/bin/sh\necho >>"+runs+"\necho etcd Version: 3.6.2\n"))
	writeProgram(t, filepath.Join(dir, "etcd-v3.4.9/etcd"), []byte("#!/bin/sh\necho etcd Version: 3.4.9\n"))
	writeProgram(t, filepath.Join(dir, "etcd-v3.6.3/etcd"), []byte("not a program"))
	finder := NewFinder(dir)
	want := func(want string) {
		t.Helper()
		var got string
		for _, b := range finder.Binaries(quiet(t)) {
			got += fmt.Sprintf("%s=%s ", b.Nominal, b.Actual)
		}
		if got != want {
			t.Errorf("found %s", got)
		}
	}
	want("3.5.1=3.5.37 3.5.37=3.5.37 3.6.2=3.6.2 3.7.5=3.7.5 ")
	want("3.5.1=3.5.37 3.5.37=3.5.37 3.6.2=3.6.2 3.7.5=3.7.5 ")
	if ran, _ := os.ReadFile(runs); len(ran) != 1 {
		t.Errorf("an unchanged program ran %d times", len(ran))
	}
	writeProgram(t, nested, []byte("#!/bin/sh\necho etcd Version: 3.6.4\n"))
	want("3.5.1=3.5.37 3.5.37=3.5.37 3.6.2=3.6.4 3.7.5=3.7.5 ")
}
