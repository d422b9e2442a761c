package bench

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"etcd-manager/internal/wait"
	"etcd-manager/test/need"
	"etcd-manager/test/rig"
	"etcd-manager/test/s3server"
)

const restored = "50,000 keys of 2 KiB are restored to three members"

func BenchmarkRestore(b *testing.B) {
	c := rig.NewCluster(b, 3, noLog)
	ours, hand := restores(b, c, 250*time.Millisecond, func(key string) (io.ReadCloser, error) { return os.Open(filepath.Join(c.Store, key)) })
	record(b, noSlower(restored+", from a directory", ours, hand))
}

func BenchmarkRestoreFromS3(b *testing.B) {
	server, c := s3server.Start(b), rig.NewCluster(b, 3, noLog)
	bucket := server.Bucket(b)
	c.Store, c.Env = "s3://"+bucket+"/main", s3server.Env(server.URL)
	ours, hand := restores(b, c, time.Second, func(key string) (io.ReadCloser, error) {
		object, err := server.Client.GetObject(b.Context(), &s3.GetObjectInput{Bucket: &bucket, Key: aws.String("main/" + key)})
		if err != nil {
			return nil, err
		}
		return object.Body, nil
	})
	record(b, noSlower(restored+", from S3", ours, hand))
}

// restores starts from blank disks, and gives its commands at points spread between
// two polls of the store. Ours are timed from the command. By hand, the backup is
// unpacked once, as it is fetched.
func restores(b *testing.B, c *rig.Cluster, poll time.Duration, fetch func(key string) (io.ReadCloser, error)) (ours, hand []float64) {
	c.Form(3)
	client := c.Client()
	writePods(b, client, podKeys)
	_ = client.Close()
	name, _ := snapshotNow(c)
	count := samples(3)
	for i := range count {
		blankDisks(c, c.Nodes, "restore-backup")
		need.NoError(b, wait.For(b.Context(), poll*time.Duration(i)/time.Duration(count)))
		all, began := clients(c), time.Now()
		runOnNode(c, "restore-backup", name)
		ours = append(ours, untilServing(b, began, all...))
		expectPods(b, all[0], podKeys)
		c.Await(rig.Voters(3), rig.Healthy())
		kill(c)
		closeAll(all)

		e, file := newBare(b, 3), filepath.Join(b.TempDir(), "snapshot.db")
		all, began = clients(e.Cluster), time.Now()
		packed, err := fetch(name + "/etcd.backup.gz")
		need.NoError(b, err)
		gunzip := exec.CommandContext(b.Context(), "sh", "-c", `gunzip > "$0"`, file)
		gunzip.Stdin = packed
		need.NoError(b, gunzip.Run())
		_ = packed.Close()
		e.install(file)
		e.start()
		hand = append(hand, untilServing(b, began, all...))
		expectPods(b, all[0], podKeys)
		kill(e.Cluster)
		closeAll(all)
	}
	return ours, hand
}
