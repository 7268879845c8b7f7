# For `promtool test rules`. Each series has one sample a minute.
rule_files: [../../deploy/helm/kube-berth/files/alerts.yaml]
tests:
  - name: a pod stays Pending on the leader, moving between its queues
    interval: 1m
    input_series:
      - {series: 'berth_build_info{job="berth", instance="a"}', values: 1x60}
      - {series: 'berth_build_info{job="berth", instance="b"}', values: 1x60}
      - {series: 'leader_election_master_status{job="berth", instance="a"}', values: 1x19 0x40}
      - {series: 'leader_election_master_status{job="berth", instance="b"}', values: 0x19 1x40}
      - {series: 'scheduler_pending_pods{job="berth", instance="a", queue="unschedulable"}', values: 1x9 0 1x8 0x40}
      - {series: 'scheduler_pending_pods{job="berth", instance="a", queue="backoff"}', values: 0x9 1 0x49}
      - {series: 'scheduler_pending_pods{job="berth", instance="a", queue="active"}', values: 0x19 1x20 0x19}
      - {series: 'scheduler_pending_pods{job="berth", instance="b", queue="active"}', values: 1x19 0x40}
      - {series: 'scheduler_pending_pods{job="berth", instance="b", queue="unschedulable"}', values: 0x19 1x20 0x19}
    alert_rule_test:
      - {eval_time: 29m, alertname: KubeBerthPodsPending, exp_alerts: []}
      - eval_time: 31m
        alertname: KubeBerthPodsPending
        exp_alerts:
          - exp_labels: {job: berth, severity: warning}
            exp_annotations:
              summary: Pods have been waiting for a node for 30 minutes without a break (1 at present).
      - {eval_time: 42m, alertname: KubeBerthPodsPending, exp_alerts: []}

  - name: without leader election
    interval: 1m
    input_series:
      - {series: 'berth_build_info{job="berth", instance="a"}', values: 1x60}
      - {series: 'scheduler_pending_pods{job="berth", instance="a", queue="unschedulable"}', values: 3x60}
    alert_rule_test:
      - eval_time: 31m
        alertname: KubeBerthPodsPending
        exp_alerts:
          - exp_labels: {job: berth, severity: warning}
            exp_annotations:
              summary: Pods have been waiting for a node for 30 minutes without a break (3 at present).

  - name: gated pods, pods that wait briefly, and kube-scheduler's pods raise nothing
    interval: 1m
    input_series:
      - {series: 'berth_build_info{job="berth", instance="a"}', values: 1x60}
      - {series: 'scheduler_pending_pods{job="berth", instance="a", queue="gated"}', values: 5x60}
      - {series: 'scheduler_pending_pods{job="berth", instance="a", queue="unschedulable"}', values: 2x19 0 2x19 0x19}
      - {series: 'scheduler_pending_pods{job="kube-scheduler", instance="c", queue="unschedulable"}', values: 9x60}
    alert_rule_test:
      - {eval_time: 35m, alertname: KubeBerthPodsPending, exp_alerts: []}
      - {eval_time: 60m, alertname: KubeBerthPodsPending, exp_alerts: []}

  - name: of two queues whose jobs wait, only the one that is under its share starves
    interval: 1m
    input_series:
      - {series: 'berth_queue_longest_wait_seconds{job="berth", instance="a", queue="poor"}', values: 0+60x90}
      - {series: 'berth_queue_share{job="berth", instance="a", queue="poor", resource="gpu"}', values: 8x90}
      - {series: 'berth_queue_used{job="berth", instance="a", queue="poor", resource="gpu"}', values: 2x90}
      - {series: 'berth_queue_waiting{job="berth", instance="a", queue="poor", resource="gpu"}', values: 6x90}
      - {series: 'berth_queue_longest_wait_seconds{job="berth", instance="a", queue="rich"}', values: 0+60x90}
      - {series: 'berth_queue_share{job="berth", instance="a", queue="rich", resource="gpu"}', values: 8x90}
      - {series: 'berth_queue_used{job="berth", instance="a", queue="rich", resource="gpu"}', values: 14x90}
      - {series: 'berth_queue_waiting{job="berth", instance="a", queue="rich", resource="gpu"}', values: 6x90}
    alert_rule_test:
      - {eval_time: 60m, alertname: KubeBerthQueueStarving, exp_alerts: []}
      - eval_time: 70m
        alertname: KubeBerthQueueStarving
        exp_alerts:
          - exp_labels: {job: berth, queue: poor, severity: warning}
            exp_annotations:
              summary: A job in queue poor has waited for over an hour, and the queue is under its share.

  - name: queues that cannot be read raise an alert, and other optional kinds do not
    interval: 1m
    input_series:
      - series: 'berth_resource_unavailable{job="berth", resource="queues.scheduling.volcano.sh", reason="forbidden"}'
        values: 1x20
      - series: 'berth_resource_unavailable{job="other", resource="priorityclasses", reason="forbidden"}'
        values: 1x20
    alert_rule_test:
      - eval_time: 11m
        alertname: KubeBerthQueuesIgnored
        exp_alerts:
          - exp_labels: {job: berth, severity: warning}
            exp_annotations:
              summary: The scheduler may not read Queues, so no share or limit applies.
