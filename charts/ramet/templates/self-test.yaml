{{- /* What `helm test` runs. Its guests have a namespace of their own, so that it can read no other's Secrets. */}}
{{- define "ramet.testHook" -}}
annotations:
  helm.sh/hook: test
  helm.sh/hook-weight: {{ quote . }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
{{- end }}
{{- $account := list (dict "kind" "ServiceAccount" "name" "ramet-self-test" "namespace" .Release.Namespace) }}
apiVersion: v1
kind: Namespace
metadata:
  name: ramet-self-test
  {{- include "ramet.testHook" -3 | nindent 2 }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "ramet.metadata" (list . "self-test") | nindent 2 }}
  {{- include "ramet.testHook" -2 | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ramet-self-test
  {{- include "ramet.testHook" -2 | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list]}
  - apiGroups: [""]
    resources: [services/proxy]
    resourceNames: ["https:ramet-gateway:https"]
    verbs: [get, create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ramet-self-test
  {{- include "ramet.testHook" -1 | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ramet-self-test}
subjects: {{ toJson $account }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: ramet-self-test
  namespace: ramet-self-test
  {{- include "ramet.testHook" -1 | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}
subjects: {{ toJson $account }}
---
apiVersion: v1
kind: Pod
metadata:
  {{- include "ramet.metadata" (list . "self-test") | nindent 2 }}
  {{- include "ramet.testHook" 0 | nindent 2 }}
spec:
  serviceAccountName: ramet-self-test
  restartPolicy: Never
  {{- include "ramet.scheduling" (list . "operator") | nindent 2 }}
  containers:
    - {{ include "ramet.operatorContainer" . | nindent 6 | trim }}
      command: [kubectl-ramet, doctor, --self-test, --namespace=ramet-self-test]
