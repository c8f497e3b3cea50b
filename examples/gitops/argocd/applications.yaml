apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: ramet
  namespace: argocd
spec:
  project: default
  source:
    repoURL: registry.example/platform
    chart: ramet
    targetRevision: 0.1.0
    helm:
      valuesObject:
        image: {registry: registry.example/platform}
        husk:
          nodeSelector: {ramet.dev/kvm: "true"}
  destination: {name: in-cluster, namespace: ramet-system}
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    syncOptions: [CreateNamespace=true, ServerSideApply=true]
---
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: sandboxes
  namespace: argocd
spec:
  project: default
  source:
    repoURL: https://git.example/platform/cluster.git
    path: sandboxes
  destination: {name: in-cluster, namespace: default}
  syncPolicy:
    automated: {prune: true, selfHeal: true}
    syncOptions: [SkipDryRunOnMissingResource=true]
    retry: {limit: 10}
