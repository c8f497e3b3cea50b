# For kube-apiserver's --audit-policy-file. It records who asked for what Ramet's own audit log says
# was done, and no request's body. See docs/security.md.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: Metadata
    verbs: [create, update, patch, delete, deletecollection]
    resources:
      - group: ramet.dev
        resources: [sandboxes, sandboxes/scale, branches, sandboxpools, sandboxpools/scale, templatebuilds]
  - level: Metadata
    namespaces: [ramet-system]
    resources:
      - {group: "", resources: [services/proxy]}
