{{- /* Helm renders the last file by name first, so these come before any error that they explain. */}}
{{- if not (eq .Release.Namespace "ramet-system") }}
{{- fail "install Ramet with --namespace ramet-system, where kubectl ramet looks for its gateway" }}
{{- end }}
{{- if not .Values.gateway }}
{{- fail "--reuse-values leaves out this chart's new values; upgrade with --reset-then-reuse-values" }}
{{- end }}
{{- if and .Values.e2b.ingress.enabled (not .Values.gateway.http) }}
{{- fail "e2b.ingress leads to the gateway's plain port; leave gateway.http on" }}
{{- end }}
