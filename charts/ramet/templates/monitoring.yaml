{{- define "ramet.monitoringMetadata" -}}
{{ include "ramet.metadata" (list . "metrics") }}
  {{- with .Values.monitoring.labels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}
{{- if .Values.monitoring.serviceMonitor }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "ramet.metadata" (list . "metrics") | nindent 2 }}
spec:
  clusterIP: None
  selector: {ramet.dev/component: husk}
  ports:
    - {name: metrics, port: {{ .Values.husk.metricsPort }}, targetPort: metrics}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "ramet.monitoringMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels: {ramet.dev/component: metrics}
  endpoints:
    - port: metrics
      # A sandbox's namespace is its own, and not the husk's.
      honorLabels: true
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "ramet.monitoringMetadata" . | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | trim | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "ramet.monitoringMetadata" . | nindent 2 }}
    grafana_dashboard: "1"
data:
  ramet.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
