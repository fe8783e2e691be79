# Gives the operator the Go operator's names, for scripts and tests that look them up. Remove that operator first.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
- target: {kind: ServiceAccount, name: coppice}
  patch: |
    - {op: replace, path: /metadata/name, value: numaresources-controller-manager}
- target: {kind: FlowSchema, name: coppice-leader-election}
  patch: |
    - {op: replace, path: /spec/rules/0/subjects/0/serviceAccount/name, value: numaresources-controller-manager}
# One replica, because upstream's tests fail unless exactly one pod has these labels.
- target: {kind: Deployment, name: coppice}
  patch: |
    - {op: replace, path: /metadata/name, value: numaresources-controller-manager}
    - {op: replace, path: /spec/replicas, value: 1}
    - {op: replace, path: /spec/template/spec/containers/0/name, value: manager}
    - {op: add, path: /metadata/labels/app, value: numaresources-operator}
    - {op: add, path: /metadata/labels/control-plane, value: controller-manager}
    - {op: add, path: /spec/template/metadata/labels/app, value: numaresources-operator}
    - {op: add, path: /spec/template/metadata/labels/control-plane, value: controller-manager}
