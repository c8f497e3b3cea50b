apiVersion: ramet.dev/v1
kind: Sandbox
metadata:
  name: agent
spec:
  source:
    fromPool: {name: shell}
