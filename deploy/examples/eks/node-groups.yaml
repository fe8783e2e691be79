apiVersion: nodetopology.openshift.io/v1
kind: NUMAResourcesOperator
metadata:
  name: numaresourcesoperator
spec:
  nodeGroups:
  - poolName: metal
    config:
      tolerations:
      - {key: dedicated, operator: Exists, effect: NoSchedule}
