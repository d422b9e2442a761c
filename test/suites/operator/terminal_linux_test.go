package operator

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"etcd-manager/internal/model"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
)

// atTerminal runs a command on a pseudo-terminal, at which answer has been typed.
func atTerminal(t *testing.T, answer string, argv ...string) (screen string, err error) {
	t.Helper()
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		need.Missing(t, "a pseudo-terminal")
	}
	defer master.Close()
	need.NoError(t, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(master.Fd()), unix.TIOCGPTN)
	need.NoError(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	need.NoError(t, err)

	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = rig.Env(), terminal, terminal, terminal
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	_, err = io.WriteString(master, answer)
	need.NoError(t, err)
	need.NoError(t, cmd.Start())
	need.NoError(t, terminal.Close())
	shown, _ := io.ReadAll(master) // The end of the command shows as an error.
	return string(shown), cmd.Wait()
}

func TestDestructiveCommandsSayWhatIsLostAndAsk(t *testing.T) {
	t.Parallel()
	c := rig.StartCluster(t, 3, "--change-log-interval=100ms")
	client := c.Client()
	from := rig.Put(t, client, "/kept", "")
	c.Run("backup", "--wait")
	names := backups(t, c)
	backup, to := names[len(names)-1].Name, from
	for i := range 7 {
		to = rig.Put(t, client, fmt.Sprint("/later/", i), "")
	}
	awaitLog(t, c, to)
	rig.Await(t, c.StoredStatus, rig.Voters(3), rig.Healthy())
	file := filepath.Join(t.TempDir(), "snapshot.db")
	need.NoError(t, os.WriteFile(file, []byte("precious"), 0o600))
	typed := func(line string) []string {
		return append([]string{c.Binary, "--backup-store=" + c.Store}, strings.Fields(line)...)
	}

	before := requests(t, c)
	for _, command := range []struct{ line, loss string }{
		{"restore-backup " + backup, fmt.Sprintf("s ago) is lost: 7 revisions (%d to %d)", from+1, to)},
		{"reset", fmt.Sprintf("Every key is lost, up to revision %d of 2", to)},
		{"replace-member n2", "gives up the copy on n2"},
		{"configure-cluster --member-count 1", "shrinks from 3 voters to 1"},
		{"configure-cluster --etcd-version 3.7.0", "goes down from etcd 3.7."},
		{"export-backup latest " + file, "its content is lost: 8 B"},
	} {
		if screen, err := atTerminal(t, "n\n", typed(command.line)...); err == nil || !strings.Contains(screen, command.loss) || !strings.Contains(screen, "[y/N]") {
			t.Fatalf("%s, answered with no: %v\n%s", command.line, err, screen)
		}
		if screen, err := atTerminal(t, "", typed(command.line+" --dry-run")...); err != nil || !strings.Contains(screen, command.loss) || strings.Contains(screen, "[y/N]") {
			t.Fatalf("%s --dry-run: %v\n%s", command.line, err, screen)
		}
	}
	if data, err := os.ReadFile(file); string(data) != "precious" || requests(t, c) != before {
		t.Fatalf("something was changed: %v\n%s", err, requests(t, c))
	}

	for answer, line := range map[string]string{"": "export-backup latest " + file + " --yes", "y\n": "restore-backup --wait " + backup} {
		if screen, err := atTerminal(t, answer, typed(line)...); err != nil {
			t.Fatalf("%s: %v\n%s", line, err, screen)
		}
	}
	if data, _ := os.ReadFile(file); len(data) < 4096 || len(rig.Read(t, client, "/")) != 1 {
		t.Fatal("the export or the restore did not happen")
	}
	c.Run("configure-cluster", "--member-count=1") // A script is not asked.
	c.Await(rig.That("the spec has shrunk", func(s model.Status) bool { return s.Spec.MemberCount == 1 }))
}
