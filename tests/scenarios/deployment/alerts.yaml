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

- name: an instance whose resource belongs to another fires
  interval: 1m
  input_series:
  - series: coppice_roots_managed_elsewhere{namespace="second", controller="NUMAResourcesOperator"}
    values: 1x10
  - series: coppice_roots_managed_elsewhere{namespace="first", controller="NUMAResourcesOperator"}
    values: 0x10
  alert_rule_test:
  - eval_time: 6m
    alertname: CoppiceManagedElsewhere
    exp_alerts:
    - exp_labels: {namespace: second, controller: NUMAResourcesOperator, severity: warning}
      exp_annotations:
        summary: The Coppice in second leaves the NUMAResourcesOperator to one in another namespace.
        description: The Event ManagedElsewhere names that namespace. Remove one of the two, or hand the resource over.
