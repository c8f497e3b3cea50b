{{- if not (eq .Release.Namespace "ramet-system") }}
{{- fail "install Ramet with --namespace ramet-system, where kubectl ramet looks for its gateway" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "ramet.metadata" (list . "operator") | nindent 2 }}
spec:
  replicas: {{ .Values.operator.replicas }}
  selector:
    matchLabels: {ramet.dev/component: operator}
  template:
    metadata:
      labels:
        {{- include "ramet.labels" (list . "operator") | nindent 8 }}
    spec:
      serviceAccountName: ramet-operator
      {{- include "ramet.scheduling" (list . "operator") | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {ramet.dev/component: operator}
      containers:
        - {{ include "ramet.operatorContainer" . | nindent 10 | trim }}
          args:
            - --tls-dir=/tls
            - --issue-certificates={{ .Values.certificateLifetime }}
            - --max-sandboxes={{ include "ramet.quantity" .Values.limits.sandboxes }}
            - --max-cpus={{ include "ramet.quantity" .Values.limits.cpus }}
            - --max-memory={{ include "ramet.quantity" .Values.limits.memory }}
            - {{ printf "--max-egress=%s" (default "unlimited" .Values.limits.egress) | quote }}
            - --drain-timeout={{ .Values.drainTimeout }}
            - --build-cache-age={{ .Values.buildCache.age }}
            - --build-cache-size={{ include "ramet.quantity" .Values.buildCache.size }}
            - --sentinel-image={{ include "ramet.image" (list . "operator") }}
            {{- with .Values.husk.priorityClassName }}
            - {{ printf "--sentinel-priority-class=%s" . | quote }}
            {{- end }}
            {{- if .Values.e2b.enabled }}
            - --e2b
            {{- end }}
            {{- with .Values.e2b.domain }}
            - --e2b-domain={{ . }}
            {{- end }}
            {{- range .Values.image.pullSecrets }}
            - {{ printf "--sentinel-pull-secret=%s" . | quote }}
            {{- end }}
            {{- range .Values.operator.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 10
          livenessProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
      volumes:
        - {name: tls, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "ramet.metadata" (list . "gateway") | nindent 2 }}
spec:
  selector: {ramet.dev/component: operator}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "ramet.metadata" (list . "operator") | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {ramet.dev/component: operator}
