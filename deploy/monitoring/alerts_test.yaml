# promtool test rules deploy/monitoring/alerts_test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: one node that waits for its volume is not an outage; all of them are
    interval: 1m
    input_series:
      - {series: 'etcd_manager_controller_verdict{job="etcd-manager", instance="a", cluster="main", verdict="down"}', values: 1x20}
      - {series: 'etcd_manager_controller_verdict{job="etcd-manager", instance="b", cluster="main", verdict="down"}', values: 0x9 1x10}
    alert_rule_test:
      - {alertname: EtcdClusterDown, eval_time: 11m}
      - alertname: EtcdClusterDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, job: etcd-manager, cluster: main}
            exp_annotations: {summary: "etcd cluster main does not serve.", runbook: "docs/monitoring.md#etcdclusterdown"}
  - name: a short repair passes unreported
    interval: 1m
    input_series:
      - {series: 'etcd_manager_controller_verdict{job="etcd-manager", instance="a", cluster="main", verdict="degraded"}', values: 1x19 0x9 1x40}
    alert_rule_test:
      - {alertname: EtcdClusterDegraded, eval_time: 59m}
      - alertname: EtcdClusterDegraded
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd-manager, cluster: main}
            exp_annotations: {summary: "etcd cluster main has been degraded for half an hour.", runbook: "docs/monitoring.md#etcdclusterdegraded"}
  - name: the best view counts, not that of a node that is cut off
    interval: 1m
    input_series:
      - {series: 'etcd_manager_etcd_voters{job="etcd-manager", instance="a", cluster="main"}', values: 3x20}
      - {series: 'etcd_manager_etcd_healthy_voters{job="etcd-manager", instance="a", cluster="main"}', values: 3x9 2x10}
      - {series: 'etcd_manager_etcd_voters{job="etcd-manager", instance="b", cluster="main"}', values: 3x20}
      - {series: 'etcd_manager_etcd_healthy_voters{job="etcd-manager", instance="b", cluster="main"}', values: 0x20}
    alert_rule_test:
      - {alertname: EtcdMemberLost, eval_time: 14m}
      - alertname: EtcdMemberLost
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd-manager, cluster: main}
            exp_annotations: {summary: "etcd cluster main has a voter that is not healthy.", runbook: "docs/monitoring.md#etcdmemberlost"}
  - name: one restart is upkeep; one a minute is not
    interval: 1m
    input_series:
      - {series: 'etcd_manager_etcd_restarts_total{job="etcd-manager", instance="a", cluster="main"}', values: 0x9 1x29 2+1x20}
    alert_rule_test:
      - {alertname: EtcdMemberRestarting, eval_time: 40m}
      - alertname: EtcdMemberRestarting
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd-manager, cluster: main, instance: a}
            exp_annotations: {summary: "The etcd of main on a keeps restarting.", runbook: "docs/monitoring.md#etcdmemberrestarting"}
  - name: stopped writes are critical at once
    interval: 1m
    input_series:
      - {series: 'etcd_manager_etcd_alarm{job="etcd-manager", instance="a", cluster="main", alarm="NOSPACE"}', values: 0x4 1x5}
      - {series: 'etcd_manager_etcd_alarm{job="etcd-manager", instance="a", cluster="main", alarm="CORRUPT"}', values: 1x10}
    alert_rule_test:
      - {alertname: EtcdNoSpace, eval_time: 4m}
      - alertname: EtcdNoSpace
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: etcd-manager, cluster: main}
            exp_annotations: {summary: "etcd cluster main is full, and refuses writes.", runbook: "docs/monitoring.md#etcdnospace"}
  - name: history that is dropped in time passes; live data does not
    interval: 1m
    input_series:
      - {series: 'etcd_manager_etcd_db_live_bytes{job="etcd-manager", instance="a", cluster="main"}', values: 85x4 30x4 85x20}
      - {series: 'etcd_manager_etcd_db_quota_bytes{job="etcd-manager", instance="a", cluster="main"}', values: 100x30}
    alert_rule_test:
      - {alertname: EtcdQuotaNearlyFull, eval_time: 4m}
      - {alertname: EtcdQuotaNearlyFull, eval_time: 19m}
      - alertname: EtcdQuotaNearlyFull
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd-manager, cluster: main}
            exp_annotations: {summary: "Live data takes over 80% of the quota of etcd cluster main.", runbook: "docs/monitoring.md#etcdquotanearlyfull"}
  - name: the growth of a young cluster passes; that of a sizeable one does not
    interval: 1m
    input_series:
      - {series: 'etcd_manager_etcd_db_time_left_seconds{job="etcd-manager", instance="a", cluster="main"}', values: 9000000x9 80000x200}
      - {series: 'etcd_manager_etcd_db_live_bytes{job="etcd-manager", instance="a", cluster="main"}', values: 10x79 40x130}
      - {series: 'etcd_manager_etcd_db_quota_bytes{job="etcd-manager", instance="a", cluster="main"}', values: 100x210}
    alert_rule_test:
      - {alertname: EtcdQuotaFillingUp, eval_time: 75m}
      - {alertname: EtcdQuotaFillingUp, eval_time: 139m}
      - alertname: EtcdQuotaFillingUp
        eval_time: 140m
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd-manager, cluster: main}
            exp_annotations: {summary: "At its present growth, etcd cluster main is full within two days.", runbook: "docs/monitoring.md#etcdquotafillingup"}
  - name: a slow minute passes
    interval: 1m
    input_series:
      - {series: 'etcd_manager_etcd_slow_disk{job="etcd-manager", instance="a", cluster="main"}', values: 1x1 0x7 1x10}
    alert_rule_test:
      - {alertname: EtcdSlowSyncs, eval_time: 5m}
      - {alertname: EtcdSlowSyncs, eval_time: 14m}
      - alertname: EtcdSlowSyncs
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd-manager, cluster: main, instance: a}
            exp_annotations: {summary: "The disk of main on a is slow to sync.", runbook: "docs/monitoring.md#etcdslowsyncs"}
  - name: rolling three nodes is no churn; a new leader each minute is
    interval: 1m
    input_series:
      - {series: 'etcd_manager_etcd_leader_changes_total{job="etcd-manager", instance="a", cluster="main"}', values: 0x9 1 2 3x38 4+1x20}
    alert_rule_test:
      - {alertname: EtcdLeaderChurn, eval_time: 45m}
      - alertname: EtcdLeaderChurn
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd-manager, cluster: main}
            exp_annotations: {summary: "etcd cluster main keeps changing its leader.", runbook: "docs/monitoring.md#etcdleaderchurn"}
  - name: a quick restart passes unreported
    interval: 1m
    input_series:
      - {series: 'up{job="etcd-manager", instance="a"}', values: 0 0 1x7 0x10}
      - {series: 'up{job="etcd-manager", instance="b"}', values: 1x20}
    alert_rule_test:
      - {alertname: EtcdManagerDown, eval_time: 14m}
      - alertname: EtcdManagerDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd-manager, instance: a}
            exp_annotations: {summary: "etcd-manager on a does not answer.", runbook: "docs/monitoring.md#etcdmanagerdown"}
  - name: one that answers is enough
    interval: 1m
    input_series:
      - {series: 'up{job="etcd-manager", instance="a"}', values: 0x20}
      - {series: 'up{job="etcd-manager", instance="b"}', values: 1x9 0x10}
    alert_rule_test:
      - {alertname: EtcdManagerAllDown, eval_time: 11m}
      - alertname: EtcdManagerAllDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No etcd-manager answers.", runbook: "docs/monitoring.md#etcdmanageralldown"}
  - name: a cluster of one has no peer to lose
    interval: 1m
    input_series:
      - {series: 'etcd_manager_peer_alive{job="etcd-manager", instance="a", cluster="main"}', values: 2x9 1x10}
      - {series: 'etcd_manager_etcd_voters{job="etcd-manager", instance="a", cluster="main"}', values: 3x20}
      - {series: 'etcd_manager_peer_alive{job="etcd-manager", instance="b", cluster="solo"}', values: 0x20}
      - {series: 'etcd_manager_etcd_voters{job="etcd-manager", instance="b", cluster="solo"}', values: 1x20}
    alert_rule_test:
      - {alertname: EtcdManagerPeerLost, eval_time: 14m}
      - alertname: EtcdManagerPeerLost
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd-manager, cluster: main, instance: a}
            exp_annotations: {summary: "The manager of main on a cannot reach all its peers.", runbook: "docs/monitoring.md#etcdmanagerpeerlost"}
  - name: a single failure passes unreported
    interval: 1m
    input_series:
      - {series: 'etcd_manager_controller_step_failures_total{job="etcd-manager", instance="a", cluster="main"}', values: 0 1x28 2+1x30}
    alert_rule_test:
      - {alertname: EtcdManagerStepsFailing, eval_time: 49m}
      - alertname: EtcdManagerStepsFailing
        eval_time: 51m
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd-manager, cluster: main, instance: a}
            exp_annotations: {summary: "The manager of main on a keeps failing at a step.", runbook: "docs/monitoring.md#etcdmanagerstepsfailing"}
  - name: a pause was forgotten
    interval: 1m
    input_series:
      - {series: 'etcd_manager_controller_paused{job="etcd-manager", instance="a", cluster="main"}', values: 0x9 1x250}
    alert_rule_test:
      - {alertname: EtcdManagerPaused, eval_time: 249m}
      - alertname: EtcdManagerPaused
        eval_time: 250m
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd-manager, cluster: main}
            exp_annotations: {summary: "etcd cluster main is paused, so it does not heal.", runbook: "docs/monitoring.md#etcdmanagerpaused"}
  - name: a warning on any node counts
    interval: 1m
    input_series:
      - {series: 'etcd_manager_controller_warnings{job="etcd-manager", instance="a", cluster="main"}', values: 0x9 2x70}
      - {series: 'etcd_manager_controller_warnings{job="etcd-manager", instance="b", cluster="main"}', values: 0x80}
    alert_rule_test:
      - {alertname: EtcdManagerWarnings, eval_time: 69m}
      - alertname: EtcdManagerWarnings
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: info, job: etcd-manager, cluster: main}
            exp_annotations: {summary: "The status of etcd cluster main shows warnings.", runbook: "docs/monitoring.md#etcdmanagerwarnings"}
  - name: an attach of two minutes is usual
    interval: 1m
    input_series:
      - {series: 'etcd_manager_volume_attached{job="etcd-manager", instance="a", cluster="main"}', values: 0x20}
      - {series: 'etcd_manager_volume_attached{job="etcd-manager", instance="b", cluster="main"}', values: 0 0 1x18}
    alert_rule_test:
      - {alertname: EtcdVolumeNotAttached, eval_time: 9m}
      - alertname: EtcdVolumeNotAttached
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd-manager, cluster: main, instance: a}
            exp_annotations: {summary: "a has no volume for main.", runbook: "docs/monitoring.md#etcdvolumenotattached"}
  - name: the time counts from the attach
    interval: 1m
    input_series:
      - {series: 'etcd_manager_volume_mounted{job="etcd-manager", instance="a", cluster="main"}', values: 0x30}
      - {series: 'etcd_manager_volume_attached{job="etcd-manager", instance="a", cluster="main"}', values: 0x9 1x20}
    alert_rule_test:
      - {alertname: EtcdVolumeNotMounted, eval_time: 19m}
      - alertname: EtcdVolumeNotMounted
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd-manager, cluster: main, instance: a}
            exp_annotations: {summary: "a cannot mount its volume for main.", runbook: "docs/monitoring.md#etcdvolumenotmounted"}
  - name: a few errors are usual; steady throttling is not
    interval: 1m
    input_series:
      - {series: 'etcd_manager_cloud_calls_total{job="etcd-manager", instance="a", cluster="main", operation="list", result="ok"}', values: 0+10x30 300x40}
      - {series: 'etcd_manager_cloud_calls_total{job="etcd-manager", instance="a", cluster="main", operation="list", result="throttled"}', values: 0+1x30 40+10x40}
    alert_rule_test:
      - {alertname: EtcdCloudAPIFailing, eval_time: 45m}
      - alertname: EtcdCloudAPIFailing
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd-manager, cluster: main, instance: a}
            exp_annotations: {summary: "Most cloud calls for main on a fail or are throttled.", runbook: "docs/monitoring.md#etcdcloudapifailing"}
  - name: a node with no volume does not read the store
    interval: 1m
    input_series:
      - {series: 'etcd_manager_backup_store_up{job="etcd-manager", instance="a", cluster="main"}', values: 1x9 0x10}
      - {series: 'etcd_manager_volume_mounted{job="etcd-manager", instance="a", cluster="main"}', values: 1x20}
      - {series: 'etcd_manager_backup_store_up{job="etcd-manager", instance="b", cluster="main"}', values: 0x20}
      - {series: 'etcd_manager_volume_mounted{job="etcd-manager", instance="b", cluster="main"}', values: 0x20}
    alert_rule_test:
      - {alertname: EtcdStoreUnreachable, eval_time: 14m}
      - alertname: EtcdStoreUnreachable
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd-manager, cluster: main, instance: a}
            exp_annotations: {summary: "a cannot read the backup store of main.", runbook: "docs/monitoring.md#etcdstoreunreachable"}
  - name: a change of leader does not start the wait again
    interval: 1m
    input_series:
      - {series: 'etcd_manager_backup_failing{job="etcd-manager", instance="a", cluster="main"}', values: 0x9 1x7 0x15}
      - {series: 'etcd_manager_backup_failing{job="etcd-manager", instance="b", cluster="main"}', values: 0x17 1x15}
    alert_rule_test:
      - {alertname: EtcdBackupFailing, eval_time: 24m}
      - alertname: EtcdBackupFailing
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd-manager, cluster: main}
            exp_annotations: {summary: "Backups of etcd cluster main are failing.", runbook: "docs/monitoring.md#etcdbackupfailing"}
  - name: the newest that any node knows counts
    interval: 1m
    input_series:
      - {series: 'etcd_manager_backup_last_success_timestamp_seconds{job="etcd-manager", instance="a", cluster="main"}', values: 600x210}
      - {series: 'etcd_manager_backup_last_success_timestamp_seconds{job="etcd-manager", instance="b", cluster="main"}', values: 0x210}
    alert_rule_test:
      - {alertname: EtcdBackupTooOld, eval_time: 200m}
      - alertname: EtcdBackupTooOld
        eval_time: 201m
        exp_alerts:
          - exp_labels: {severity: critical, job: etcd-manager, cluster: main}
            exp_annotations: {summary: "etcd cluster main has no snapshot from the last three hours.", runbook: "docs/monitoring.md#etcdbackuptooold"}
  - name: the log stops being written
    interval: 1m
    input_series:
      - {series: 'etcd_manager_backup_change_log_lag_seconds{job="etcd-manager", instance="a", cluster="main"}', values: 4x9 60+60x20}
    alert_rule_test:
      - {alertname: EtcdChangeLogBehind, eval_time: 19m}
      - alertname: EtcdChangeLogBehind
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd-manager, cluster: main}
            exp_annotations: {summary: "The change log of etcd cluster main is more than five minutes behind.", runbook: "docs/monitoring.md#etcdchangelogbehind"}
  - name: one copy falls behind; another is away for five minutes; a third cannot take its backlog
    interval: 1m
    input_series:
      - {series: 'etcd_manager_backup_copy_lag_seconds{job="etcd-manager", instance="a", cluster="main", copy="s3://far"}', values: 4x9 60+60x30}
      - {series: 'etcd_manager_backup_copy_lag_seconds{job="etcd-manager", instance="a", cluster="main", copy="gs://near"}', values: 0x9 60+60x5 0x25}
      - {series: 'etcd_manager_backup_copy_failing{job="etcd-manager", instance="a", cluster="main", copy="gs://near"}', values: 0x9 1x5 0x25}
      - {series: 'etcd_manager_backup_copy_failing{job="etcd-manager", instance="a", cluster="main", copy="gs://cold"}', values: 0x14 1x25}
    alert_rule_test:
      - {alertname: EtcdBackupCopyBehind, eval_time: 24m}
      - alertname: EtcdBackupCopyBehind
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd-manager, cluster: main, copy: "s3://far"}
            exp_annotations: {summary: "The copy s3://far of etcd cluster main is behind or failing.", runbook: "docs/monitoring.md#etcdbackupcopybehind"}
          - exp_labels: {severity: warning, job: etcd-manager, cluster: main, copy: "gs://cold"}
            exp_annotations: {summary: "The copy gs://cold of etcd cluster main is behind or failing.", runbook: "docs/monitoring.md#etcdbackupcopybehind"}
  - name: the last drill was three days before the ninth minute
    interval: 1m
    input_series:
      - {series: 'etcd_manager_backup_last_verified_timestamp_seconds{job="etcd-manager", instance="a", cluster="main"}', values: -258660x75}
    alert_rule_test:
      - {alertname: EtcdRestoreDrillOverdue, eval_time: 69m}
      - alertname: EtcdRestoreDrillOverdue
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd-manager, cluster: main}
            exp_annotations: {summary: "No restore drill of etcd cluster main has passed for three days.", runbook: "docs/monitoring.md#etcdrestoredrilloverdue"}
  - name: the fourteenth day before the end begins
    interval: 1m
    input_series:
      - {series: 'etcd_manager_certificate_expiry_timestamp_seconds{job="etcd-manager", instance="a", cluster="main"}', values: 1210200x80}
    alert_rule_test:
      - {alertname: EtcdCertificateExpiring, eval_time: 70m}
      - alertname: EtcdCertificateExpiring
        eval_time: 71m
        exp_alerts:
          - exp_labels: {severity: critical, job: etcd-manager, cluster: main, instance: a}
            exp_annotations: {summary: "A certificate or CA of main on a expires within two weeks.", runbook: "docs/monitoring.md#etcdcertificateexpiring"}
