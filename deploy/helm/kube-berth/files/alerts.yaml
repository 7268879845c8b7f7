groups:
  - name: kube-berth
    rules:
      - alert: KubeBerthDown
        expr: absent(berth_build_info)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No kube-berth process is being scraped.
      - alert: KubeBerthNoLeader
        expr: max by (job) (leader_election_master_status and on (job, instance) berth_build_info) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica holds the lease, so nothing is being scheduled.
      - alert: KubeBerthWatchDown
        expr: berth_watch_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The watch of {{ $labels.resource }} is failing.
      # A pod with a scheduling gate waits on purpose. A standby replica tries no pod, so its queue says nothing.
      - alert: KubeBerthPodsPending
        expr: >-
          sum by (job) (
            (scheduler_pending_pods{queue!="gated"} and on (job, instance) berth_build_info)
            unless on (job, instance) leader_election_master_status == 0
          ) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Pods have been waiting for a node for 30 minutes without a break ({{ $value }} at present).
      # A queue that borrows may wait for as long as it likes. One that is under its share should not.
      - alert: KubeBerthQueueStarving
        expr: >-
          max by (job, queue) (
            berth_queue_longest_wait_seconds > 3600
            and on (job, instance, queue) (berth_queue_share > 0 and berth_queue_waiting > 0)
            unless on (job, instance, queue) (berth_queue_waiting > 0 and berth_queue_used >= 0.9 * berth_queue_share)
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A job in queue {{ $labels.queue }} has waited for over an hour, and the queue is under its share.
      - alert: KubeBerthQueueProblem
        expr: max by (job, queue) (berth_queue_problems) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Queue {{ $labels.queue }} is missing or misconfigured. Run kube-berth queues.
      # Other forbidden kinds leave pods Pending. Without this one, pods run as if there were no limits.
      - alert: KubeBerthQueuesIgnored
        expr: max by (job) (berth_resource_unavailable{resource="queues.scheduling.volcano.sh", reason="forbidden"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The scheduler may not read Queues, so no share or limit applies.
      - alert: KubeBerthErrors
        expr: sum by (job) (rate(scheduler_schedule_attempts_total{result="error"}[5m]) and on (job, instance) berth_build_info) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Attempts keep ending in errors.
      - alert: KubeBerthSlowBinds
        expr: histogram_quantile(0.99, sum by (job, le) (rate(berth_bind_duration_seconds_bucket[5m]))) > 2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Pods are slow to be bound once their nodes are chosen.
      - alert: KubeBerthOvercommit
        expr: increase(berth_overcommits_total[10m]) > 0
        for: 0m
        labels: {severity: warning}
        annotations:
          summary: A node was given more than it has.
      - alert: KubeBerthEventsDropped
        expr: increase(berth_events_dropped_total[10m]) > 0
        for: 0m
        labels: {severity: info}
        annotations:
          summary: Some Events were never written.
      - alert: KubeBerthUnreadableObjects
        expr: increase(berth_unreadable_objects_total[10m]) > 0
        for: 0m
        labels: {severity: warning}
        annotations:
          summary: Some {{ $labels.resource }} could not be decoded.
