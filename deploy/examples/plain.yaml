# /etc/etcd-manager/config.yaml on a machine with its own disk; see docs/guides/plain-machines.md.
# The env file sets S3_ENDPOINT, S3_REGION, S3_ACCESS_KEY_ID and S3_SECRET_ACCESS_KEY.
# The address is the only line that differs between nodes.
address: 10.0.0.1
join: [10.0.0.1, 10.0.0.2, 10.0.0.3]
member-count: 3
pki-dir: /etc/etcd-manager/pki
env-file: /etc/etcd-manager/env
etcd-manager-metrics-port: 9300
clusters:
  - cluster-name: main
    data-dir: /var/lib/etcd/main
    backup-store: s3://prod-etcd/main
    grpc-port: 3996
    client-urls: https://__address__:4001
    peer-urls: https://__address__:2380
  - cluster-name: events
    data-dir: /var/lib/etcd/events
    backup-store: s3://prod-etcd/events
    grpc-port: 3997
    client-urls: https://__address__:4002
    peer-urls: https://__address__:2381
    # Events are many and short-lived, so they get snapshots only.
    backup-interval: 1h
    change-log-interval: 0
