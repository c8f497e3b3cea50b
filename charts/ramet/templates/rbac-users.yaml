apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ramet-view
  labels:
    {{- include "ramet.labels" (list . "view") | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [ramet.dev]
    resources: [sandboxes, sandboxes/scale, branches, sandboxpools, sandboxpools/scale, templatebuilds]
    verbs: [get, list, watch]
---
# It leaves out status, which the operator trusts.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ramet-edit
  labels:
    {{- include "ramet.labels" (list . "edit") | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  - apiGroups: [ramet.dev]
    resources: [sandboxes, branches, sandboxpools, templatebuilds]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - apiGroups: [ramet.dev]
    resources: [sandboxes/scale, sandboxpools/scale]
    verbs: [get, update, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "ramet.metadata" (list . "gateway") | nindent 2 }}
rules:
  # Every call there needs a sandbox's token too, which is in a Secret of its namespace.
  - apiGroups: [""]
    resources: [services/proxy]
    resourceNames: ["https:ramet-gateway:https", "ramet-gateway:http"]
    verbs: [get, create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "ramet.metadata" (list . "gateway") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ramet-gateway}
subjects:
  {{- toYaml .Values.gateway.subjects | nindent 2 }}
