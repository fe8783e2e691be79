# What an admin keeps to set up NUMA-aware scheduling, in the order of applying it.
apiVersion: v1
kind: Namespace
metadata:
  name: openshift-numaresources
---
apiVersion: operators.coreos.com/v1
kind: OperatorGroup
metadata: {name: numa, namespace: openshift-numaresources}
spec:
  targetNamespaces: [openshift-numaresources]
---
apiVersion: operators.coreos.com/v1alpha1
kind: Subscription
metadata: {name: numa, namespace: openshift-numaresources}
spec:
  channel: "4.20"
  name: numaresources-operator
---
# Only a label for a pool that is there already.
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfigPool
metadata:
  name: worker
  labels: {tuning: enabled}
---
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfigPool
metadata:
  name: radio
  labels: {machineconfiguration.openshift.io/role: radio}
spec:
  machineConfigSelector:
    matchExpressions:
    - {key: machineconfiguration.openshift.io/role, operator: In, values: [worker, radio]}
  nodeSelector:
    matchLabels: {node-role.kubernetes.io/radio: ""}
---
apiVersion: performance.openshift.io/v2
kind: PerformanceProfile
metadata:
  name: low-latency
spec:
  cpu: {isolated: 4-31, reserved: 0-3}
  nodeSelector: {node-role.kubernetes.io/radio: ""}
  numa: {topologyPolicy: single-numa-node}
---
apiVersion: machineconfiguration.openshift.io/v1
kind: KubeletConfig
metadata:
  name: tuning
spec:
  machineConfigPoolSelector:
    matchLabels: {tuning: enabled}
  kubeletConfig: {topologyManagerPolicy: single-numa-node}
---
apiVersion: nodetopology.openshift.io/v1
kind: NUMAResourcesOperator
metadata:
  name: numaresourcesoperator
spec:
  nodeGroups:
  - machineConfigPoolSelector:
      matchLabels: {pools.operator.machineconfiguration.openshift.io/worker: ""}
  - poolName: radio
    annotations: {config.node.openshift-kni.io/selinux-policy: custom}
---
apiVersion: nodetopology.openshift.io/v1
kind: NUMAResourcesScheduler
metadata:
  name: numaresourcesscheduler
spec:
  imageSpec: example.test/scheduler:4.20
