# What the NUMAResourcesOperator controller needs on every platform.
#
# RBAC cannot limit a create by name. It can limit a list or a watch that selects one name, as ours do.
# "delete" on an object that is never deleted is for adopting it: OpenShift asks that of whoever changes its owner.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: coppice
  namespace: numaresources
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: coppice
rules:
- apiGroups: [nodetopology.openshift.io]
  resources: [numaresourcesoperators]
  verbs: [get, list, watch]
- apiGroups: [nodetopology.openshift.io]
  resources: [numaresourcesoperators/status]
  verbs: [patch]
# For blockOwnerDeletion in owner references.
- apiGroups: [nodetopology.openshift.io]
  resources: [numaresourcesoperators/finalizers]
  verbs: [update]
# Detecting the platform. RBAC is checked first, so without this the answer would be 403 and not "no such kind".
- apiGroups: [config.openshift.io]
  resources: [clusterversions]
  verbs: [list]
# Events about a cluster-scoped object go to the namespace "default". A Role there would be moved by any overlay
# that sets a namespace.
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create]
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [create]
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [noderesourcetopologies.topology.node.k8s.io]
  verbs: [get, list, watch, patch]
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [numaresourcesoperators.nodetopology.openshift.io]
  verbs: [get, list, watch]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterroles, clusterrolebindings]
  verbs: [create]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [clusterroles, clusterrolebindings]
  resourceNames: [rte]
  verbs: [get, list, watch, patch, delete]
# Which nodes a group covers. The exporters are granted the same.
- apiGroups: [""]
  resources: [nodes]
  verbs: [list, watch]
# The API server's port, for the network policies.
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  resourceNames: [kubernetes]
  verbs: [list, watch]
# The rest is held only in order to grant it to the exporters.
- apiGroups: [topology.node.k8s.io]
  resources: [noderesourcetopologies]
  verbs: [get, list, create, update, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: coppice
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: coppice}
subjects:
- {kind: ServiceAccount, name: coppice, namespace: numaresources}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: coppice
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [0e2a6bd3.openshift-kni.io]
  verbs: [get, list, watch, patch]
- apiGroups: [apps]
  resources: [daemonsets]
  verbs: [get, list, watch, create, patch, delete]
# To clear a status that the DaemonSet controller has carried over from a deleted DaemonSet.
- apiGroups: [apps]
  resources: [daemonsets/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [serviceaccounts, services]
  verbs: [list, watch, create]
- apiGroups: [""]
  resources: [serviceaccounts]
  resourceNames: [rte]
  verbs: [get, patch, delete]
- apiGroups: [""]
  resources: [services]
  resourceNames: [numaresources-rte-metrics-service]
  verbs: [get, patch, delete]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [roles, rolebindings]
  verbs: [list, watch, create]
- apiGroups: [rbac.authorization.k8s.io]
  resources: [roles, rolebindings]
  resourceNames: [rte]
  verbs: [get, patch, delete]
- apiGroups: [networking.k8s.io]
  resources: [networkpolicies]
  verbs: [list, watch, create]
- apiGroups: [networking.k8s.io]
  resources: [networkpolicies]
  resourceNames: [rte-default-deny-all, rte-egress-to-api-server, ingress-to-rte-metrics]
  verbs: [get, patch, delete]
# Why an exporter is not ready, or was not created.
- apiGroups: [""]
  resources: [events, pods]
  verbs: [list, watch]
# The rest is held only in order to grant it to the exporters.
- apiGroups: [""]
  resources: [pods]
  verbs: [get]
- apiGroups: [""]
  resources: [pods/status]
  verbs: [update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: coppice
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: coppice}
subjects:
- {kind: ServiceAccount, name: coppice, namespace: numaresources}
