# Shared by both clusters.
volume-provider: scaleway
volume-tag:
  - cluster=demo
member-count: 3
etcd-version: 3.6.18
backup-interval: 10m
etcd-manager-metrics-port: 9300
clusters:
  - cluster-name: main
    backup-store: s3://backups/main
    volume-tag: [etcd=main]
    grpc-port: 3996
  - cluster-name: events
    backup-store: s3://backups/events
    volume-tag: [etcd=events]
    grpc-port: 3997
    client-urls: https://__address__:4002
    peer-urls: https://__address__:2381
    backup-interval: 1h
