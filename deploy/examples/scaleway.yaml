# /etc/etcd-manager/config.yaml on a Scaleway server; see docs/guides/scaleway.md.
# The env file sets SCW_ACCESS_KEY and SCW_SECRET_KEY, and for the bucket
# S3_ENDPOINT, S3_REGION, S3_ACCESS_KEY_ID and S3_SECRET_ACCESS_KEY.
volume-provider: scaleway
volume-tag: [cluster=prod]
# The only line that differs between nodes. Without it they race for free volumes.
volume-name-tag: instance-group=cp-1
member-count: 3
pki-dir: /etc/etcd-manager/pki
env-file: /etc/etcd-manager/env
etcd-manager-metrics-port: 9300
clusters:
  - cluster-name: main
    volume-tag: [etcd=main]
    backup-store: scw://prod-etcd/main
    grpc-port: 3996
    client-urls: https://__address__:4001
    peer-urls: https://__address__:2380
  - cluster-name: events
    volume-tag: [etcd=events]
    backup-store: scw://prod-etcd/events
    grpc-port: 3997
    client-urls: https://__address__:4002
    peer-urls: https://__address__:2381
    # Events are many and short-lived, so they get snapshots only.
    backup-interval: 1h
    change-log-interval: 0
