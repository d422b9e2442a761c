# Alert rules for Prometheus. They expect the scrape job to be named etcd-manager.
# Each has a test in alerts_test.yaml and an entry in docs/monitoring.md.
groups:
  - name: etcd-manager
    rules:
      - alert: EtcdClusterDown
        expr: min by (job, cluster) (etcd_manager_controller_verdict{verdict="down"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "etcd cluster {{ $labels.cluster }} does not serve."
          runbook: docs/monitoring.md#etcdclusterdown
      - alert: EtcdClusterDegraded
        expr: max by (job, cluster) (etcd_manager_controller_verdict{verdict="degraded"}) == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "etcd cluster {{ $labels.cluster }} has been degraded for half an hour."
          runbook: docs/monitoring.md#etcdclusterdegraded
      - alert: EtcdMemberLost
        expr: max by (job, cluster) (etcd_manager_etcd_healthy_voters) < max by (job, cluster) (etcd_manager_etcd_voters)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "etcd cluster {{ $labels.cluster }} has a voter that is not healthy."
          runbook: docs/monitoring.md#etcdmemberlost
      - alert: EtcdMemberRestarting
        expr: increase(etcd_manager_etcd_restarts_total[30m]) > 3
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The etcd of {{ $labels.cluster }} on {{ $labels.instance }} keeps restarting."
          runbook: docs/monitoring.md#etcdmemberrestarting
      - alert: EtcdNoSpace
        expr: max by (job, cluster) (etcd_manager_etcd_alarm{alarm="NOSPACE"}) == 1
        labels: {severity: critical}
        annotations:
          summary: "etcd cluster {{ $labels.cluster }} is full, and refuses writes."
          runbook: docs/monitoring.md#etcdnospace
      - alert: EtcdQuotaNearlyFull
        expr: max by (job, cluster) (etcd_manager_etcd_db_live_bytes / etcd_manager_etcd_db_quota_bytes) >= 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Live data takes over 80% of the quota of etcd cluster {{ $labels.cluster }}."
          runbook: docs/monitoring.md#etcdquotanearlyfull
      - alert: EtcdQuotaFillingUp
        expr: |-
          max by (job, cluster) (etcd_manager_etcd_db_time_left_seconds) < 2 * 86400
          and max by (job, cluster) (etcd_manager_etcd_db_live_bytes / etcd_manager_etcd_db_quota_bytes) > 0.25
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "At its present growth, etcd cluster {{ $labels.cluster }} is full within two days."
          runbook: docs/monitoring.md#etcdquotafillingup
      - alert: EtcdSlowSyncs
        expr: etcd_manager_etcd_slow_disk == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.cluster }} on {{ $labels.instance }} is slow to sync."
          runbook: docs/monitoring.md#etcdslowsyncs
      - alert: EtcdLeaderChurn
        expr: max by (job, cluster) (increase(etcd_manager_etcd_leader_changes_total[30m])) > 6
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "etcd cluster {{ $labels.cluster }} keeps changing its leader."
          runbook: docs/monitoring.md#etcdleaderchurn
      - alert: EtcdManagerDown
        expr: up{job="etcd-manager"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "etcd-manager on {{ $labels.instance }} does not answer."
          runbook: docs/monitoring.md#etcdmanagerdown
      - alert: EtcdManagerAllDown
        expr: absent(up{job="etcd-manager"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No etcd-manager answers."
          runbook: docs/monitoring.md#etcdmanageralldown
      - alert: EtcdManagerPeerLost
        expr: etcd_manager_peer_alive < etcd_manager_etcd_voters - 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The manager of {{ $labels.cluster }} on {{ $labels.instance }} cannot reach all its peers."
          runbook: docs/monitoring.md#etcdmanagerpeerlost
      - alert: EtcdManagerStepsFailing
        expr: increase(etcd_manager_controller_step_failures_total[10m]) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: "The manager of {{ $labels.cluster }} on {{ $labels.instance }} keeps failing at a step."
          runbook: docs/monitoring.md#etcdmanagerstepsfailing
      - alert: EtcdManagerPaused
        expr: max by (job, cluster) (etcd_manager_controller_paused) == 1
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: "etcd cluster {{ $labels.cluster }} is paused, so it does not heal."
          runbook: docs/monitoring.md#etcdmanagerpaused
      - alert: EtcdManagerWarnings
        expr: max by (job, cluster) (etcd_manager_controller_warnings) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "The status of etcd cluster {{ $labels.cluster }} shows warnings."
          runbook: docs/monitoring.md#etcdmanagerwarnings
      - alert: EtcdVolumeNotAttached
        expr: etcd_manager_volume_attached == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no volume for {{ $labels.cluster }}."
          runbook: docs/monitoring.md#etcdvolumenotattached
      - alert: EtcdVolumeNotMounted
        expr: etcd_manager_volume_mounted == 0 and etcd_manager_volume_attached == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot mount its volume for {{ $labels.cluster }}."
          runbook: docs/monitoring.md#etcdvolumenotmounted
      - alert: EtcdCloudAPIFailing
        expr: |-
          sum by (job, instance, cluster) (rate(etcd_manager_cloud_calls_total{result!="ok"}[10m]))
          > sum by (job, instance, cluster) (rate(etcd_manager_cloud_calls_total[10m])) / 2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Most cloud calls for {{ $labels.cluster }} on {{ $labels.instance }} fail or are throttled."
          runbook: docs/monitoring.md#etcdcloudapifailing
      - alert: EtcdStoreUnreachable
        expr: etcd_manager_backup_store_up == 0 and etcd_manager_volume_mounted == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot read the backup store of {{ $labels.cluster }}."
          runbook: docs/monitoring.md#etcdstoreunreachable
      - alert: EtcdBackupFailing
        expr: max by (job, cluster) (etcd_manager_backup_failing) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Backups of etcd cluster {{ $labels.cluster }} are failing."
          runbook: docs/monitoring.md#etcdbackupfailing
      - alert: EtcdBackupTooOld
        expr: time() - max by (job, cluster) (etcd_manager_backup_last_success_timestamp_seconds) > 3 * 3600
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "etcd cluster {{ $labels.cluster }} has no snapshot from the last three hours."
          runbook: docs/monitoring.md#etcdbackuptooold
      - alert: EtcdChangeLogBehind
        expr: max by (job, cluster) (etcd_manager_backup_change_log_lag_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The change log of etcd cluster {{ $labels.cluster }} is more than five minutes behind."
          runbook: docs/monitoring.md#etcdchangelogbehind
      - alert: EtcdBackupCopyBehind
        expr: max by (job, cluster, copy) (etcd_manager_backup_copy_lag_seconds) > 300 or max by (job, cluster, copy) (etcd_manager_backup_copy_failing) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The copy {{ $labels.copy }} of etcd cluster {{ $labels.cluster }} is behind or failing."
          runbook: docs/monitoring.md#etcdbackupcopybehind
      - alert: EtcdRestoreDrillOverdue
        expr: time() - max by (job, cluster) (etcd_manager_backup_last_verified_timestamp_seconds != 0) > 3 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "No restore drill of etcd cluster {{ $labels.cluster }} has passed for three days."
          runbook: docs/monitoring.md#etcdrestoredrilloverdue
      - alert: EtcdCertificateExpiring
        expr: etcd_manager_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 1h
        labels: {severity: critical}
        annotations:
          summary: "A certificate or CA of {{ $labels.cluster }} on {{ $labels.instance }} expires within two weeks."
          runbook: docs/monitoring.md#etcdcertificateexpiring
