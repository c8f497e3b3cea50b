apiVersion: ramet.dev/v1
kind: Branch
metadata:
  name: baseline
  labels: {ramet.dev/keep: "true"}
spec:
  source:
    fromSandbox: {name: agent}
