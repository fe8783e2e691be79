# For GKE Standard, where a pool is a node pool. Autopilot forbids the exporters' host paths.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: numaresources
resources:
- ../../kubernetes
- quota.yaml
components:
- ../../components/no-scheduler
images:
- name: localhost/coppice
  newName: registry.example.com/coppice
patches:
- target: {kind: Deployment, name: coppice}
  patch: |
    - {op: add, path: /spec/template/spec/containers/0/args/-, value: --pool-label=cloud.google.com/gke-nodepool}
    - {op: add, path: /spec/template/spec/containers/0/args/-, value: --kubelet-config-file=/home/kubernetes/kubelet-config.yaml}
