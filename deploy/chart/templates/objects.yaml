{{- /* The objects are those of the kustomize bases, which source/ links to, with the values set in them. */ -}}
{{- if eq (toString .Values.enabled) "false" }}
  {{- fail "enabled is false, which only a parent chart acts on: give the dependency `condition: coppice.enabled`" }}
{{- end }}
{{- $openshift := ne .Values.platform "kubernetes" }}
{{- if and (not $openshift) (.Capabilities.APIVersions.Has "config.openshift.io/v1/ClusterVersion") }}
  {{- fail "platform is kubernetes, but this cluster is OpenShift: set it to openshift or hypershift" }}
{{- end }}

{{- $files := list "kubernetes/rbac" "kubernetes/deployment" "kubernetes/flow-schema" }}
{{- if .Values.crds.install }}
  {{- $files = concat $files (list "crds/numaresourcesoperators" "crds/numaresourcesschedulers") }}
{{- end }}
{{- if .Values.scheduler.enabled }}
  {{- $files = append $files "kubernetes/rbac-scheduler" }}
{{- end }}
{{- if $openshift }}
  {{- $files = concat $files (list "components/openshift-apis/rbac" (print .Values.platform "/rbac")) }}
{{- end }}
{{- if .Values.pausePools }}
  {{- $files = append $files "components/pause-pools/rbac" }}
{{- end }}
{{- if .Values.monitoring.enabled }}
  {{- $files = concat $files (list "components/monitoring/rules" "components/monitoring/service-monitor") }}
{{- end }}

{{- range $file := $files }}
  {{- range $text := printf "source/%s.yaml" $file | $.Files.Get | required (print $file " is missing") | splitList "\n---\n" }}
    {{- $object := fromYaml $text }}
    {{- $arguments := dict "object" $object "Values" $.Values "Release" $.Release "Chart" $.Chart "Files" $.Files }}
    {{- $_ := include "coppice.common" $arguments }}
    {{- if eq $object.kind "Deployment" }}
      {{- $_ := include "coppice.deployment" $arguments }}
    {{- end }}
---
{{ toYaml $object }}
  {{- end }}
{{- end }}
