# Coppice for plain Kubernetes. The other bases add to this one. Apply ../crds first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: numaresources
labels:
- pairs:
    app.kubernetes.io/name: coppice
resources:
- namespace.yaml
- rbac.yaml
- rbac-scheduler.yaml
- deployment.yaml
- flow-schema.yaml
configurations:
- kustomize-config.yaml
