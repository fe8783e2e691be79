# Coppice for OpenShift. Apply ../crds first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
labels:
- pairs:
    app.kubernetes.io/name: coppice
resources:
- ../kubernetes
- rbac.yaml
components:
- ../components/openshift-apis
