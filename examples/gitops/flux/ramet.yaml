apiVersion: source.toolkit.fluxcd.io/v1
kind: OCIRepository
metadata:
  name: ramet
  namespace: flux-system
spec:
  interval: 1h
  url: oci://registry.example/platform/ramet
  ref: {tag: 0.1.0}
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: ramet
  namespace: flux-system
spec:
  interval: 10m
  releaseName: ramet
  targetNamespace: ramet-system
  chartRef: {kind: OCIRepository, name: ramet}
  install: {createNamespace: true}
  values:
    image: {registry: registry.example/platform}
    husk:
      nodeSelector: {ramet.dev/kvm: "true"}
