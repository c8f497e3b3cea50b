apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "ramet.metadata" (list . "husk") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "ramet.metadata" (list . "husk") | nindent 2 }}
rules:
  # It announces itself with a server-side apply.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, patch]
  {{- if .Capabilities.APIVersions.Has "security.openshift.io/v1" }}
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [privileged]
    verbs: [use]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "ramet.metadata" (list . "husk") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: ramet-husk}
subjects:
  - {kind: ServiceAccount, name: ramet-husk, namespace: {{ .Release.Namespace }}}
