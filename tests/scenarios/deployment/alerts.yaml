# For `promtool test rules`. Two pods report on both resources, once a minute.
rule_files: [rules.yaml]
tests:
- name: a Degraded resource fires after 15 minutes, once for both pods, and clears
  interval: 1m
  input_series:
  - series: coppice_root_conditions{namespace="n", pod="a", controller="NUMAResourcesOperator", condition="Degraded", status="True"}
    values: 1x20 0x20
  - series: coppice_root_conditions{namespace="n", pod="b", controller="NUMAResourcesOperator", condition="Degraded", status="True"}
    values: 1x20 0x20
  - series: coppice_root_conditions{namespace="n", pod="a", controller="NUMAResourcesScheduler", condition="Degraded", status="True"}
    values: 0x20 1x20
  - series: coppice_root_conditions{namespace="n", pod="a", controller="NUMAResourcesScheduler", condition="Degraded", status="False"}
    values: 1x20 0x20
  alert_rule_test:
  - {eval_time: 14m, alertname: CoppiceResourceDegraded}
  - eval_time: 16m
    alertname: CoppiceResourceDegraded
    exp_alerts:
    - exp_labels: {namespace: "n", controller: NUMAResourcesOperator, severity: warning}
      exp_annotations:
        summary: The NUMAResourcesOperator is Degraded.
        description: Its Degraded condition gives the cause. Run kubectl describe NUMAResourcesOperator.
  - {eval_time: 22m, alertname: CoppiceResourceDegraded}
  - eval_time: 37m
    alertname: CoppiceResourceDegraded
    exp_alerts:
    - exp_labels: {namespace: "n", controller: NUMAResourcesScheduler, severity: warning}
      exp_annotations:
        summary: The NUMAResourcesScheduler is Degraded.
        description: Its Degraded condition gives the cause. Run kubectl describe NUMAResourcesScheduler.

- name: a resource that stays Progressing fires after six hours
  interval: 1m
  input_series:
  - series: coppice_root_conditions{namespace="n", controller="NUMAResourcesOperator", condition="Progressing", status="True"}
    values: 1x370
  - series: coppice_root_conditions{namespace="n", controller="NUMAResourcesScheduler", condition="Progressing", status="True"}
    values: 1x200 0 1x169
  alert_rule_test:
  - {eval_time: 5h59m, alertname: CoppiceResourceProgressing}
  - eval_time: 6h1m
    alertname: CoppiceResourceProgressing
    exp_alerts:
    - exp_labels: {namespace: "n", controller: NUMAResourcesOperator, severity: info}
      exp_annotations:
        summary: The NUMAResourcesOperator has been Progressing for six hours.
        description: Its Progressing condition says what it waits for, such as a paused pool.

- name: one that waits for its window does not
  interval: 1m
  input_series:
  - series: coppice_root_conditions{namespace="n", controller="NUMAResourcesOperator", condition="Progressing", status="True"}
    values: 1x370
  - series: coppice_turns{namespace="n", controller="NUMAResourcesOperator", budget="reboots", state="early"}
    values: 2x370
  alert_rule_test:
  - {eval_time: 6h1m, alertname: CoppiceResourceProgressing}

- name: a pool that hangs fires although another waits for a window
  interval: 1m
  input_series:
  - series: coppice_trees{namespace="n", controller="NUMAResourcesOperator", state="ongoing"}
    values: 2x370
  - series: coppice_turns{namespace="n", controller="NUMAResourcesOperator", budget="reboots", state="early"}
    values: 1x370
  - series: coppice_turns{namespace="n", controller="NUMAResourcesOperator", budget="reboots", state="disrupted"}
    values: 1x370
  alert_rule_test:
  - eval_time: 6h1m
    alertname: CoppiceTreeStalled
    exp_alerts:
    - exp_labels: {namespace: "n", controller: NUMAResourcesOperator, severity: info}
      exp_annotations:
        summary: Part of the NUMAResourcesOperator has been updating for six hours.
        description: A large or paused pool can take that long. Its Progressing condition says what it waits for.

- name: an instance whose resource belongs to another fires
  interval: 1m
  input_series:
  - series: coppice_roots_managed_elsewhere{namespace="second", controller="NUMAResourcesOperator"}
    values: 1x10
  - series: coppice_roots_managed_elsewhere{namespace="first", controller="NUMAResourcesOperator"}
    values: 0x10
  alert_rule_test:
  - {eval_time: 4m, alertname: CoppiceManagedElsewhere}
  - eval_time: 6m
    alertname: CoppiceManagedElsewhere
    exp_alerts:
    - exp_labels: {namespace: second, controller: NUMAResourcesOperator, severity: warning}
      exp_annotations:
        summary: The Coppice in second leaves the NUMAResourcesOperator to one in another namespace.
        description: The Event ManagedElsewhere names that namespace. Remove one of the two, or hand the resource over.

- name: nodes that lose their exporter fire, but not for a short taint or for unknown coverage
  interval: 1m
  input_series:
  - series: coppice_root_conditions{namespace="n", controller="NUMAResourcesOperator", condition="NodesCovered", status="False"}
    values: 1x19 0x39 1x39 0x10
  - series: coppice_root_conditions{namespace="n", controller="NUMAResourcesOperator", condition="NodesCovered", status="Unknown"}
    values: 0x19 1x39 0x50
  alert_rule_test:
  - {eval_time: 19m, alertname: CoppiceNodesNotCovered}
  - {eval_time: 59m, alertname: CoppiceNodesNotCovered}
  - eval_time: 91m
    alertname: CoppiceNodesNotCovered
    exp_alerts:
    - exp_labels: {namespace: "n", controller: NUMAResourcesOperator, severity: warning}
      exp_annotations:
        summary: Some nodes of a node group have no exporter.
        description: >-
          The scheduler has no current topology for them. The usual cause is a taint that the group does not tolerate.
          The NodesCovered condition names them, and so does coppice status --nodes.
  - {eval_time: 101m, alertname: CoppiceNodesNotCovered}

- name: one pod that answers is enough, and pods that fail or are gone fire
  interval: 1m
  input_series:
  - series: up{job="coppice-metrics", pod="a"}
    values: 0x39 stale
  - series: up{job="coppice-metrics", pod="b"}
    values: 1x19 0x19 stale
  - series: up{job="other"}
    values: 1x60
  alert_rule_test:
  - {eval_time: 19m, alertname: CoppiceDown}
  - {eval_time: 29m, alertname: CoppiceDown}
  - eval_time: 31m
    alertname: CoppiceDown
    exp_alerts: &down
    - exp_labels: {severity: warning}
      exp_annotations:
        summary: No Coppice pod can be scraped.
        description: Running exporters are not affected, but nothing is reconciled. Look at the pods of Deployment coppice.
  - {eval_time: 60m, alertname: CoppiceDown, exp_alerts: *down}

- name: a standby and a failover are silent, and two standbys fire
  interval: 1m
  input_series:
  - series: coppice_leader{namespace="n", pod="a"}
    values: 1x9 0x30
  - series: coppice_leader{namespace="n", pod="b"}
    values: 0x11 1x9 0x18
  alert_rule_test:
  - {eval_time: 9m, alertname: CoppiceHasNoLeader}
  - {eval_time: 11m, alertname: CoppiceHasNoLeader}
  - eval_time: 28m
    alertname: CoppiceHasNoLeader
    exp_alerts:
    - exp_labels: {namespace: "n", severity: warning}
      exp_annotations:
        summary: No Coppice pod holds the lease.
        description: >-
          This is expected while the Go operator still runs. Otherwise look at the holder of Lease
          0e2a6bd3.openshift-kni.io in n.

- name: a watch that fails in either pod fires, and one that comes back does not
  interval: 1m
  input_series:
  - series: coppice_watch_up{namespace="n", pod="a", watch="Node"}
    values: 1x20
  - series: coppice_watch_up{namespace="n", pod="b", watch="Node"}
    values: 0x20
  - series: coppice_watch_up{namespace="n", pod="a", watch="DaemonSet"}
    values: 0x5 1 0x13
  alert_rule_test:
  - {eval_time: 9m, alertname: CoppiceWatchFailing}
  - eval_time: 11m
    alertname: CoppiceWatchFailing
    exp_alerts:
    - exp_labels: {namespace: "n", watch: Node, severity: warning}
      exp_annotations:
        summary: The watch on Node is failing.
        description: The pod's /readyz and its log give the cause, which is usually a missing permission or CRD.

- name: a tree that stays failed fires, though the standby has none
  interval: 1m
  input_series:
  - series: coppice_trees{namespace="n", pod="a", controller="NUMAResourcesOperator", state="failed"}
    values: 1x20 0x20
  - series: coppice_trees{namespace="n", pod="b", controller="NUMAResourcesOperator", state="failed"}
    values: 0x40
  - series: coppice_trees{namespace="n", pod="a", controller="NUMAResourcesOperator", state="done"}
    values: 3x40
  alert_rule_test:
  - {eval_time: 14m, alertname: CoppiceTreeFailed}
  - eval_time: 16m
    alertname: CoppiceTreeFailed
    exp_alerts:
    - exp_labels: {namespace: "n", controller: NUMAResourcesOperator, severity: warning}
      exp_annotations:
        summary: Part of the NUMAResourcesOperator has failed.
        description: Its Degraded condition gives the cause.
  - {eval_time: 22m, alertname: CoppiceTreeFailed}

- name: a tree that stays ongoing fires after six hours, unless it waits for its window
  interval: 1m
  input_series:
  - series: coppice_trees{namespace="n", controller="NUMAResourcesOperator", state="ongoing"}
    values: 1x370
  - series: coppice_turns{namespace="n", controller="NUMAResourcesOperator", budget="reboots", state="early"}
    values: 0x370
  - series: coppice_trees{namespace="waiting", controller="NUMAResourcesOperator", state="ongoing"}
    values: 1x370
  - series: coppice_turns{namespace="waiting", controller="NUMAResourcesOperator", budget="reboots", state="early"}
    values: 1x370
  alert_rule_test:
  - {eval_time: 5h59m, alertname: CoppiceTreeStalled}
  - eval_time: 6h1m
    alertname: CoppiceTreeStalled
    exp_alerts:
    - exp_labels: {namespace: "n", controller: NUMAResourcesOperator, severity: info}
      exp_annotations:
        summary: Part of the NUMAResourcesOperator has been updating for six hours.
        description: A large or paused pool can take that long. Its Progressing condition says what it waits for.

- name: one restart of an actor is silent, several fire, and old ones are forgotten
  interval: 1m
  input_series:
  - series: coppice_actor_restarts_total{namespace="n", controller="NUMAResourcesOperator", cause="Panicked"}
    values: 0x34 1x9 4x45
  alert_rule_test:
  - {eval_time: 40m, alertname: CoppiceActorRestarting}
  - eval_time: 46m
    alertname: CoppiceActorRestarting
    exp_alerts:
    - exp_labels: {namespace: "n", controller: NUMAResourcesOperator, cause: Panicked, severity: warning}
      exp_annotations:
        summary: Actors of the NUMAResourcesOperator keep restarting (Panicked).
        description: The log names the tree. A panic is a bug in Coppice.
  - {eval_time: 80m, alertname: CoppiceActorRestarting}

- name: status writes that keep failing fire, and conflicts or one failure do not
  interval: 1m
  input_series:
  - series: coppice_status_writes_total{namespace="n", controller="NUMAResourcesOperator", result="ok"}
    values: 0+5x60
  - series: coppice_status_writes_total{namespace="n", controller="NUMAResourcesOperator", result="409"}
    values: 0+1x60
  - series: coppice_status_writes_total{namespace="n", controller="NUMAResourcesOperator", result="500"}
    values: 0x4 1x24 2+1x30
  alert_rule_test:
  - {eval_time: 25m, alertname: CoppiceStatusWritesFailing}
  - eval_time: 50m
    alertname: CoppiceStatusWritesFailing
    exp_alerts:
    - exp_labels: {namespace: "n", controller: NUMAResourcesOperator, severity: warning}
      exp_annotations:
        summary: The status of the NUMAResourcesOperator cannot be written.
        description: What it shows is out of date. The log has the API server's answer.

- name: a change that waits for 14 days fires, whatever it waits for and through a failover
  interval: 30m
  input_series:
  - series: coppice_turns{namespace="n", controller="NUMAResourcesOperator", budget="reboots", state="unapproved"}
    values: 1x300 0x400
  - series: coppice_turns{namespace="n", controller="NUMAResourcesOperator", budget="reboots", state="early"}
    values: 0x300 1x400
  - series: coppice_turns{namespace="rolling", controller="NUMAResourcesOperator", budget="reboots", state="held"}
    values: 1x700
  alert_rule_test:
  - {eval_time: 13d, alertname: CoppiceRebootOverdue}
  - eval_time: 14d1h
    alertname: CoppiceRebootOverdue
    exp_alerts:
    - exp_labels: {namespace: "n", controller: NUMAResourcesOperator, severity: warning}
      exp_annotations:
        summary: A change to a pool has waited for its turn for 14 days.
        description: Its nodes go without that change, which may be a security fix. coppice status says what it waits for.
