{{/* Each takes a list: the root, and a component such as "husk". */}}

{{- define "ramet.labels" -}}
{{- $root := first . -}}
app.kubernetes.io/name: ramet
app.kubernetes.io/instance: {{ $root.Release.Name }}
app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
ramet.dev/component: {{ last . }}
{{- end }}

{{- define "ramet.metadata" -}}
name: ramet-{{ last . }}
namespace: {{ (first .).Release.Namespace }}
labels:
  {{- include "ramet.labels" . | nindent 2 }}
{{- end }}

{{- define "ramet.image" -}}
{{- $root := first . -}}
{{- $registry := required "set image.registry to where you have pushed Ramet's images" $root.Values.image.registry -}}
{{ trimSuffix "/" (default "" $registry) }}/ramet-{{ last . }}:{{ default $root.Chart.AppVersion $root.Values.image.tag }}
{{- end }}

{{/* The component names a section of the values. */}}
{{- define "ramet.nodeSelector" -}}
{{- merge (dict "kubernetes.io/os" "linux" "kubernetes.io/arch" "amd64") (get (first .).Values (last .)).nodeSelector | toYaml }}
{{- end }}

{{/* What all pods have. The component names a section of the values. */}}
{{- define "ramet.scheduling" -}}
{{- $root := first . -}}
{{- $values := get $root.Values (last .) -}}
nodeSelector:
  {{- include "ramet.nodeSelector" . | nindent 2 }}
{{- $tolerations := default list $values.tolerations }}
{{- if eq (last .) "husk" }}
  {{- /* Karpenter leaves such a pod running, and the husk must, to move its node's guests. */}}
  {{- $tolerations = append $tolerations (dict "key" "karpenter.sh/disrupted" "operator" "Exists") }}
{{- end }}
{{- with $tolerations }}
tolerations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with $values.priorityClassName }}
priorityClassName: {{ . | quote }}
{{- end }}
{{- with $root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
enableServiceLinks: false
{{- end }}

{{/* The container of ramet-operator, but for its arguments and volumes. It takes the root. */}}
{{- define "ramet.operatorContainer" -}}
name: operator
image: {{ include "ramet.image" (list . "operator") | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
resources:
  {{- toYaml .Values.operator.resources | nindent 2 }}
# The image names a user. OpenShift replaces that with one of the namespace's range.
securityContext:
  runAsNonRoot: true
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{/* Helm reads a whole number as a float, which it would print as 1e+06. */}}
{{- define "ramet.quantity" -}}
{{ kindIs "string" . | ternary . (int64 .) }}
{{- end }}
