apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: coppice
  namespace: numaresources
spec:
  groups:
  - name: coppice
    rules:
    - alert: CoppiceDown
      expr: absent(up{job="coppice-metrics"} == 1)
      for: 10m
      labels: {severity: warning}
      annotations:
        summary: No Coppice pod can be scraped.
        description: >-
          Running exporters are not affected, but nothing is reconciled. Look at the pods of Deployment coppice.
    - alert: CoppiceHasNoLeader
      expr: max by (namespace) (coppice_leader) == 0
      for: 5m
      labels: {severity: warning}
      annotations:
        summary: No Coppice pod holds the lease.
        description: >-
          This is expected while the Go operator still runs. Otherwise look at the holder of Lease
          0e2a6bd3.openshift-kni.io in {{ $labels.namespace }}.
    - alert: CoppiceWatchFailing
      expr: min by (namespace, watch) (coppice_watch_up) == 0
      for: 10m
      labels: {severity: warning}
      annotations:
        summary: The watch on {{ $labels.watch }} is failing.
        description: >-
          The pod's /readyz and its log give the cause, which is usually a missing permission or CRD.
    - alert: CoppiceResourceDegraded
      expr: max by (namespace, controller) (coppice_root_conditions{condition="Degraded",status="True"}) > 0
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: The {{ $labels.controller }} is Degraded.
        description: >-
          Its Degraded condition gives the cause. Run kubectl describe {{ $labels.controller }}.
    - alert: CoppiceResourceProgressing
      expr: |-
        max by (namespace, controller) (coppice_root_conditions{condition="Progressing",status="True"}) > 0
        unless on (namespace, controller) (
          coppice_turns{state="early"} > 0
          unless on (namespace, controller) coppice_turns{state=~"held|disrupted"} > 0
        )
      for: 6h
      labels: {severity: info}
      annotations:
        summary: The {{ $labels.controller }} has been Progressing for six hours.
        description: >-
          Its Progressing condition says what it waits for, such as a paused pool.
    - alert: CoppiceNodesNotCovered
      expr: max by (namespace, controller) (coppice_root_conditions{condition="NodesCovered",status="False"}) > 0
      for: 30m
      labels: {severity: warning}
      annotations:
        summary: Some nodes of a node group have no exporter.
        description: >-
          The scheduler has no current topology for them. The usual cause is a taint that the group does not tolerate.
          The NodesCovered condition names them, and so does coppice status --nodes.
    - alert: CoppiceManagedElsewhere
      expr: max by (namespace, controller) (coppice_roots_managed_elsewhere) > 0
      for: 5m
      labels: {severity: warning}
      annotations:
        summary: The Coppice in {{ $labels.namespace }} leaves the {{ $labels.controller }} to one in another namespace.
        description: >-
          The Event ManagedElsewhere names that namespace. Remove one of the two, or hand the resource over.
    - alert: CoppiceTreeFailed
      expr: max by (namespace, controller) (coppice_trees{state="failed"}) > 0
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: Part of the {{ $labels.controller }} has failed.
        description: >-
          Its Degraded condition gives the cause.
    - alert: CoppiceTreeStalled
      expr: |-
        max by (namespace, controller) (coppice_trees{state="ongoing"}) > 0
        unless on (namespace, controller) (
          coppice_turns{state="early"} > 0
          unless on (namespace, controller) coppice_turns{state=~"held|disrupted"} > 0
        )
      for: 6h
      labels: {severity: info}
      annotations:
        summary: Part of the {{ $labels.controller }} has been updating for six hours.
        description: >-
          A large or paused pool can take that long. Its Progressing condition says what it waits for.
    - alert: CoppiceRebootOverdue
      expr: |-
        max by (namespace, controller) (
          max_over_time(coppice_turns{budget="reboots",state=~"queued|unapproved|early"}[1h])
        ) > 0
      for: 14d
      labels: {severity: warning}
      annotations:
        summary: A change to a pool has waited for its turn for 14 days.
        description: >-
          Its nodes go without that change, which may be a security fix. coppice status says what it waits for.
    - alert: CoppiceActorRestarting
      expr: sum by (namespace, controller, cause) (increase(coppice_actor_restarts_total[30m])) > 2
      labels: {severity: warning}
      annotations:
        summary: Actors of the {{ $labels.controller }} keep restarting ({{ $labels.cause }}).
        description: >-
          The log names the tree. A panic is a bug in Coppice.
    - alert: CoppiceStatusWritesFailing
      expr: sum by (namespace, controller) (rate(coppice_status_writes_total{result!~"ok|409"}[5m])) > 0
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: The status of the {{ $labels.controller }} cannot be written.
        description: >-
          What it shows is out of date. The log has the API server's answer.
