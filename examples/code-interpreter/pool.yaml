# Warm interpreters for E2B's code-interpreter SDKs, which ask for a template of this name.
apiVersion: ramet.dev/v1
kind: SandboxPool
metadata:
  name: code-interpreter-v1
spec:
  replicas: 2
  template:
    fromBuild: {name: code-interpreter}
    # The build had the internet. A sandbox gets it only with allow_internet_access=True.
    network: {}
