# What the NUMAResourcesScheduler controller needs beyond rbac.yaml. components/no-scheduler takes it away.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: coppice-scheduler
rules:
- apiGroups: [nodetopology.openshift.io]
  resources: [numaresourcesschedulers]
  verbs: [get, list, watch]
- apiGroups: [nodetopology.openshift.io]
  resources: [numaresourcesschedulers/status]
  verbs: [patch]
- apiGroups: [nodetopology.openshift.io]
  resources: [numaresourcesschedulers/finalizers]
  verbs: [update]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterroles, clusterrolebindings]
  resourceNames: [topology-aware-scheduler]
  verbs: [get, list, watch, patch, delete]
# A binding that early releases of the Go operator left behind.
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterrolebindings]
  resourceNames: [secondary-scheduler]
  verbs: [get, list, watch, delete]
# The rest is held only in order to grant it to the scheduler.
- apiGroups: [""]
  resources: [namespaces, nodes, persistentvolumeclaims, persistentvolumes, replicationcontrollers, services]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch, delete]
- apiGroups: [""]
  resources: [pods/status]
  verbs: [patch, update]
- apiGroups: [""]
  resources: [bindings, pods/binding]
  verbs: [create]
- apiGroups: ["", events.k8s.io]
  resources: [events]
  verbs: [create, patch, update]
- apiGroups: [apps]
  resources: [replicasets, statefulsets]
  verbs: [get, list, watch]
- apiGroups: [extensions]
  resources: [replicasets]
  verbs: [get, list, watch]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [get, list, watch]
- apiGroups: [storage.k8s.io]
  resources: [csidrivers, csinodes, csistoragecapacities, storageclasses, volumeattachments]
  verbs: [get, list, watch]
- apiGroups: [resource.k8s.io]
  resources: [deviceclasses, resourceclaims, resourceslices]
  verbs: [get, list, watch]
- apiGroups: [topology.node.k8s.io]
  resources: [noderesourcetopologies]
  verbs: [get, list, watch]
- apiGroups: [authentication.k8s.io]
  resources: [tokenreviews]
  verbs: [create]
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [numa-scheduler-leader]
  verbs: [get, list, watch, update]
- apiGroups: [coordination.k8s.io]
  resources: [leasecandidates]
  verbs: [get, list, watch, create, patch, update, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: coppice-scheduler
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: coppice-scheduler}
subjects:
- {kind: ServiceAccount, name: coppice, namespace: numaresources}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: coppice-scheduler
rules:
- apiGroups: [apps]
  resources: [deployments]
  verbs: [create]
- apiGroups: [apps]
  resources: [deployments]
  resourceNames: [secondary-scheduler]
  verbs: [get, list, watch, patch, delete]
- apiGroups: [""]
  resources: [serviceaccounts]
  resourceNames: [secondary-scheduler]
  verbs: [get, patch, delete]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [roles, rolebindings]
  resourceNames: [topology-aware-scheduler-leader-elect]
  verbs: [get, patch, delete]
- apiGroups: [networking.k8s.io]
  resources: [networkpolicies]
  resourceNames: [scheduler-default-deny-all, scheduler-egress-to-api-server]
  verbs: [get, patch, delete]
# Held only in order to grant it to the scheduler.
- apiGroups: [""]
  resources: [endpoints]
  resourceNames: [numa-scheduler-leader]
  verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: coppice-scheduler
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: coppice-scheduler}
subjects:
- {kind: ServiceAccount, name: coppice, namespace: numaresources}
