# /etc/etcd-manager/config.yaml on every machine of an Exoscale pool; see docs/guides/exoscale.md.
# The env file sets EXOSCALE_API_KEY and EXOSCALE_API_SECRET, and for the bucket
# S3_ENDPOINT, S3_ACCESS_KEY_ID and S3_SECRET_ACCESS_KEY.
volume-provider: exoscale
volume-tag: [cluster=demo]
member-count: 3
pki-dir: /etc/etcd-manager/pki
env-file: /etc/etcd-manager/env
etcd-manager-metrics-port: 9300
clusters:
  - cluster-name: main
    volume-tag: [etcd=main]
    backup-store: sos://demo-etcd/main
    grpc-port: 3996
    client-urls: https://__address__:4001
    peer-urls: https://__address__:2380
  - cluster-name: events
    volume-tag: [etcd=events]
    backup-store: sos://demo-etcd/events
    grpc-port: 3997
    client-urls: https://__address__:4002
    peer-urls: https://__address__:2381
    # Events are many and short-lived, so they get snapshots only.
    backup-interval: 1h
    change-log-interval: 0
