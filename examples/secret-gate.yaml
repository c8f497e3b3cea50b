# A fork copies memory, secrets included, so a holder of secrets is forked only by an opt-in.
apiVersion: v1
kind: Secret
metadata:
  name: api
stringData:
  token: not-a-real-token
---
apiVersion: ramet.dev/v1
kind: Sandbox
metadata:
  name: holder
spec:
  source:
    image: registry.lab:5000/python:latest
  env:
    - name: API_TOKEN
      valueFrom:
        secretKeyRef: {name: api, key: token}
---
# This one is Rejected, and "holder" is never paused for it.
apiVersion: ramet.dev/v1
kind: Sandbox
metadata:
  name: refused
spec:
  source:
    fromSandbox:
      name: holder
---
# This one runs, and its SecretsInherited condition records why.
apiVersion: ramet.dev/v1
kind: Sandbox
metadata:
  name: allowed
spec:
  source:
    fromSandbox:
      name: holder
  secretInheritance: inherit
