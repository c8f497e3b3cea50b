{{- $e2b := .Values.e2b }}
{{- if $e2b.ingress.enabled }}
{{- $host := printf "*.%s" (required "e2b.ingress needs e2b.domain" $e2b.domain) }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "ramet.metadata" (list . "gateway") | nindent 2 }}
  annotations:
    {{- toYaml $e2b.ingress.annotations | nindent 4 }}
spec:
  {{- with $e2b.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - hosts: [{{ quote $host }}]
      secretName: {{ required "API keys need TLS; set e2b.ingress.tlsSecretName" $e2b.ingress.tlsSecretName | quote }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: ramet-gateway, port: {name: http}}
{{- end }}
