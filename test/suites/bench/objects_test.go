package bench

import (
	"fmt"
	"slices"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"etcd-manager/test/need"
	"etcd-manager/test/rig"
	"etcd-manager/test/s3server"
)

const undeleted = "A namespace of 1,000 objects is put back"

func BenchmarkRestoreObjects(b *testing.B) {
	undeletions(b, rig.NewCluster(b, 3), undeleted+", from a directory")
}

func BenchmarkRestoreObjectsFromS3(b *testing.B) {
	server, c := s3server.Start(b), rig.NewCluster(b, 3)
	c.Store, c.Env = "s3://"+server.Bucket(b)+"/main", s3server.Env(server.URL)
	undeletions(b, c, undeleted+", from S3")
}

// undeletions times the command from its start, at once after the deletion, to its end.
func undeletions(b *testing.B, c *rig.Cluster, name string) {
	const objects = 1000
	c.Form(3)
	client := c.Client()
	var ours []float64
	for i := range samples(3) {
		namespace := fmt.Sprint("shop", i)
		key, content := "/registry/namespaces/"+namespace, "/registry/configmaps/"+namespace+"/"
		const own = `{"apiVersion":"v1","kind":"Namespace","metadata":{"name":%q,"uid":%[1]q%s}}`
		rig.Put(b, client, key, fmt.Sprintf(own, namespace, ""))
		var puts []clientv3.Op
		for n := range objects - 1 {
			puts = append(puts, clientv3.OpPut(fmt.Sprint(content, n),
				fmt.Sprintf(`{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"%d","uid":"%d-%[1]d"},"data":{"a":"%2000[1]d"}}`, n, i)))
		}
		for batch := range slices.Chunk(puts, 100) {
			_, err := client.Txn(b.Context()).Then(batch...).Commit()
			need.NoError(b, err)
		}
		rig.Put(b, client, key, fmt.Sprintf(own, namespace, `,"deletionTimestamp":"2026-01-02T03:04:05Z"`))
		_, err := client.Txn(b.Context()).Then(clientv3.OpDelete(content, clientv3.WithPrefix()), clientv3.OpDelete(key)).Commit()
		need.NoError(b, err)

		began := time.Now()
		runOnNode(c, "restore-objects", "--namespace", namespace, "--wait")
		ours = append(ours, time.Since(began).Seconds())
		if back := len(rig.Read(b, client, content)) + len(rig.Read(b, client, key)); back != objects {
			b.Fatalf("%d objects are back", back)
		}
	}
	record(b, figure{Name: name, Unit: "s", Ours: ours, Target: "at most 10 s", Met: slices.Max(ours) <= 10})
}
