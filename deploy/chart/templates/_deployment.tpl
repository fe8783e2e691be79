{{/* Sets the values in .object, which is the operator's Deployment. */}}
{{- define "coppice.deployment" }}
{{- $values := .Values }}
{{- $template := .object.spec.template }}
{{- $pod := $template.spec }}
{{- $container := first $pod.containers }}

{{- $_ := set .object.metadata "name" (include "coppice.name" .) }}
{{- $_ := set $pod "serviceAccountName" (include "coppice.name" .) }}
{{- if $values.goOperatorNames }}
  {{- $labels := dict "app" "numaresources-operator" "control-plane" "controller-manager" }}
  {{- $_ := merge .object.metadata.labels $labels }}
  {{- $_ := merge $template.metadata.labels $labels }}
  {{- $_ := set $container "name" "manager" }}
  {{- $_ := set .object.spec "replicas" 1 }}
{{- end }}

{{- $annotations := deepCopy $values.podAnnotations }}
{{- if ne $values.platform "kubernetes" }}
  {{- $_ := merge $annotations (dict
    "openshift.io/required-scc" "restricted-v2"
    "target.workload.openshift.io/management" `{"effect": "PreferredDuringScheduling"}`) }}
{{- end }}
{{- with $annotations }}{{ $_ := set $template.metadata "annotations" . }}{{ end }}

{{- $version := print ":" ($values.image.tag | default .Chart.AppVersion) }}
{{- with $values.image.digest }}{{ $version = print "@" . }}{{ end }}
{{- $_ := set $container "image" (print $values.image.repository $version) }}
{{- with $values.image.pullPolicy }}{{ $_ := set $container "imagePullPolicy" . }}{{ end }}

{{- $args := $container.args }}
{{- $secrets := list }}
{{- range concat ($values.imagePullSecrets | default list) (($values.global).imagePullSecrets | default list) }}
  {{- $secrets = append $secrets (kindIs "string" . | ternary (dict "name" .) .).name | uniq }}
{{- end }}
{{- range $secrets }}
  {{- $_ := set $pod "imagePullSecrets" (append ($pod.imagePullSecrets | default list) (dict "name" .)) }}
{{- end }}
{{- with $secrets }}{{ $args = append $args (print "--image-pull-secrets=" (join "," .)) }}{{ end }}
{{- if not $values.scheduler.enabled }}{{ $args = append $args "--enable-scheduler=false" }}{{ end }}
{{- with $values.poolLabel }}{{ $args = append $args (print "--pool-label=" .) }}{{ end }}
{{- with $values.kubeletConfigFile }}{{ $args = append $args (print "--kubelet-config-file=" .) }}{{ end }}
{{- with $values.exporter.image }}{{ $args = append $args (print "--image-exporter=" .) }}{{ end }}
{{- $_ := set $container "args" (concat $args $values.extraArgs) }}

{{- $env := $container.env }}
{{- if $values.exporter.allowImageSpec }}
  {{- $env = append $env (dict "name" "EXPORTER_IMAGE_RESTRICTION" "value" "false") }}
{{- end }}
{{- if not $values.scheduler.validateImage }}
  {{- $env = append $env (dict "name" "SCHEDULER_IMAGE_VALIDATION" "value" "false") }}
{{- end }}
{{- with $values.scheduler.digests }}
  {{- $env = append $env (dict "name" "SCHEDULER_IMAGE_DIGESTS" "value" (join "," .)) }}
{{- end }}
{{- $_ := set $container "env" (concat $env $values.extraEnv) }}

{{- range $field, $owner := dict "replicas" .object.spec "resources" $container
  "nodeSelector" $pod "tolerations" $pod "affinity" $pod "priorityClassName" $pod }}
  {{- if not (kindIs "invalid" (index $values $field)) }}
    {{- $_ := set $owner $field (index $values $field) }}
  {{- end }}
{{- end }}
{{- end }}
