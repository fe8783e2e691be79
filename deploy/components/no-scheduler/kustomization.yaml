# Turns the NUMAResourcesScheduler controller off, and takes away the wide permissions that it needs.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
- target: {kind: Deployment, name: coppice}
  patch: |
    - {op: add, path: /spec/template/spec/containers/0/args/-, value: --enable-scheduler=false}
- target: {group: rbac.authorization.k8s.io, name: coppice-scheduler}
  patch: |
    $patch: delete
    apiVersion: rbac.authorization.k8s.io/v1
    kind: Role
    metadata: {name: coppice-scheduler}
