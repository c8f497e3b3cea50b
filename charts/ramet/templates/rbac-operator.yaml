apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "ramet.metadata" (list . "operator") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: ramet-operator
  labels:
    {{- include "ramet.labels" (list . "operator") | nindent 4 }}
rules:
  - apiGroups: [ramet.dev]
    resources: [sandboxes, branches, sandboxpools, templatebuilds]
    verbs: [list, watch]
  # Groups' children, builders and what they save, and what E2B's API is asked for. Finalizers are patched.
  - apiGroups: [ramet.dev]
    resources: [sandboxes, branches, templatebuilds]
    verbs: [get, create, patch, delete]
  # Naming an object as a blocking owner can need the right to its finalizers.
  - apiGroups: [ramet.dev]
    resources:
      - sandboxes/status
      - sandboxes/finalizers
      - branches/status
      - branches/finalizers
      - sandboxpools/status
      - sandboxpools/finalizers
      - templatebuilds/status
      - templatebuilds/finalizers
    verbs: [update]
  # It reads those that a spec names, and makes and watches tokens, keys and authorities.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create]
  # Its pull secrets serve a sandbox that names none.
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: [default]
    verbs: [get]
  # For a sandbox's ports.
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch, create, patch, delete]
  # The pods that may use those ports, and the ranges that guests are kept from.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [servicecidrs]
    verbs: [list, watch]
  # For their limits, and to drop the templates of those that are deleted.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  # For their labels, cordons and health, and to confirm that one has been deleted.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: ramet-operator
  labels:
    {{- include "ramet.labels" (list . "operator") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: ramet-operator}
subjects:
  - {kind: ServiceAccount, name: ramet-operator, namespace: {{ .Release.Namespace }}}
  - {kind: ServiceAccount, name: ramet-uninstall, namespace: {{ .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "ramet.metadata" (list . "operator") | nindent 2 }}
rules:
  # Its own, and the husks', which it deletes after their Nodes.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch, create, delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [ramet-operator]
    verbs: [get, update, patch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [ramet-authority, ramet-husk-tls]
    verbs: [update]
  # The sentinels that hold up a drain, and the placeholders that ask for nodes.
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "ramet.metadata" (list . "operator") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ramet-operator}
subjects:
  - {kind: ServiceAccount, name: ramet-operator, namespace: {{ .Release.Namespace }}}
  - {kind: ServiceAccount, name: ramet-uninstall, namespace: {{ .Release.Namespace }}}
