apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "ramet.metadata" (list . "operator") | nindent 2 }}
spec:
  replicas: {{ .Values.operator.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {ramet.dev/component: operator}
  template:
    metadata:
      labels:
        {{- include "ramet.labels" (list . "operator") | nindent 8 }}
    spec:
      serviceAccountName: ramet-operator
      {{- include "ramet.scheduling" (list . "operator") | nindent 6 }}
      terminationGracePeriodSeconds: {{ int64 .Values.gateway.shutdownSeconds }}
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
            - --gateway-tls-listen=:8443
            {{- if .Values.gateway.tlsSecretName }}
            - --gateway-tls-dir=/gateway-tls
            {{- end }}
            {{- if not .Values.gateway.http }}
            - --gateway-listen=127.0.0.1:8080
            {{- end }}
            {{- if .Values.autoscaling }}
            {{- $selector := include "ramet.nodeSelector" (list . "husk") | fromYaml }}
            - {{ dict "nodeSelector" $selector "tolerations" .Values.husk.tolerations | toJson | printf "--husk-scheduling=%s" | quote }}
            {{- end }}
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
            - {name: https, containerPort: 8443}
          startupProbe:
            httpGet: {path: /livez, port: https, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /livez, port: https, scheme: HTTPS}
            timeoutSeconds: 10
          livenessProbe:
            httpGet: {path: /livez, port: https, scheme: HTTPS}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          volumeMounts:
            - {name: tls, mountPath: /tls}
            {{- if .Values.gateway.tlsSecretName }}
            - {name: gateway-tls, mountPath: /gateway-tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: tls, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
        {{- with .Values.gateway.tlsSecretName }}
        - {name: gateway-tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "ramet.metadata" (list . "gateway") | nindent 2 }}
spec:
  selector: {ramet.dev/component: operator}
  ipFamilyPolicy: PreferDualStack
  ports:
    {{- if .Values.gateway.http }}
    - {name: http, port: 80, targetPort: http}
    {{- end }}
    - {name: https, port: 443, targetPort: https}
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
