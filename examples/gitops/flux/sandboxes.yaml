# It retries until the chart has brought Ramet's kinds. `wait` reads their conditions as they are.
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: sandboxes
  namespace: flux-system
spec:
  interval: 10m
  retryInterval: 1m
  sourceRef: {kind: GitRepository, name: flux-system}
  path: ./sandboxes
  targetNamespace: default
  prune: true
  wait: true
