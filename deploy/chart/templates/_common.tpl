{{/* The name of the Deployment and of its ServiceAccount. */}}
{{- define "coppice.name" -}}
{{ ternary "numaresources-controller-manager" "coppice" .Values.goOperatorNames }}
{{- end }}

{{/* Sets the namespace, the label and the account in .object. */}}
{{- define "coppice.common" }}
{{- $kind := .object.kind }}
{{- $metadata := .object.metadata }}
{{- $account := dict "name" (include "coppice.name" .) "namespace" .Release.Namespace }}
{{- $_ := merge $metadata (dict "labels" (dict "app.kubernetes.io/name" "coppice")) }}
{{- if not (has $kind (list "ClusterRole" "ClusterRoleBinding" "CustomResourceDefinition" "FlowSchema")) }}
  {{- $_ := set $metadata "namespace" .Release.Namespace }}
{{- end }}
{{- range .object.subjects }}
  {{- $_ := mergeOverwrite . $account }}
{{- end }}

{{- if eq $kind "ServiceAccount" }}
  {{- $_ := mergeOverwrite $metadata $account }}
{{- else if eq $kind "FlowSchema" }}
  {{- $_ := set (first (first .object.spec.rules).subjects) "serviceAccount" $account }}
{{- else if eq $kind "CustomResourceDefinition" }}
  {{- /* Deleting a CRD deletes its resource, which can reboot pools. */}}
  {{- $kept := (.Files.Get "source/crds/kustomization.yaml" | fromYaml).commonAnnotations }}
  {{- $_ := merge $metadata (dict "annotations" (set $kept "helm.sh/resource-policy" "keep")) }}
{{- else if has $kind (list "ServiceMonitor" "PrometheusRule") }}
  {{- $_ := mergeOverwrite $metadata.labels (.Values.monitoring.labels | default dict) }}
{{- else if and (eq $kind "Service") (ne .Values.platform "kubernetes") }}
  {{- $_ := set $metadata "annotations" (dict "service.beta.openshift.io/serving-cert-secret-name" "coppice-metrics-cert") }}
{{- end }}
{{- end }}
