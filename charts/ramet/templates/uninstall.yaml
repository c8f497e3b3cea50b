apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "ramet.metadata" (list . "uninstall") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "ramet.metadata" (list . "uninstall") | nindent 2 }}
rules:
  - apiGroups: [apps]
    resources: [deployments, daemonsets]
    resourceNames: [ramet-operator, ramet-husk]
    verbs: [delete]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [ramet-authority, ramet-husk-tls]
    verbs: [delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "ramet.metadata" (list . "uninstall") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ramet-uninstall}
subjects:
  - {kind: ServiceAccount, name: ramet-uninstall, namespace: {{ .Release.Namespace }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "ramet.metadata" (list . "uninstall") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 3
  activeDeadlineSeconds: 1800
  template:
    metadata:
      labels:
        {{- include "ramet.labels" (list . "uninstall") | nindent 8 }}
    spec:
      serviceAccountName: ramet-uninstall
      restartPolicy: Never
      {{- include "ramet.scheduling" (list . "operator") | nindent 6 }}
      containers:
        - {{ include "ramet.operatorContainer" . | nindent 10 | trim }}
          args:
            - --tls-dir=/tls
            - --issue-certificates={{ .Values.certificateLifetime }}
            - --uninstall={{ .Values.uninstall.nodes }}
          volumeMounts:
            - {name: tls, mountPath: /tls}
      volumes:
        - {name: tls, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
