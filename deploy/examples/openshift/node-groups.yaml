apiVersion: nodetopology.openshift.io/v1
kind: NUMAResourcesOperator
metadata:
  name: numaresourcesoperator
spec:
  nodeGroups:
  - poolName: worker
  - poolName: worker-cnf
    annotations:
      # Adding or removing this reboots the pool. `coppice plan -f` says how many nodes that is.
      config.node.openshift-kni.io/selinux-policy: custom
    config:
      infoRefreshPeriod: 5s
