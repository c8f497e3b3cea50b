# When its ttl has passed the VMs end and the object stays, so no sync forks it again.
apiVersion: ramet.dev/v1
kind: Sandbox
metadata:
  name: trials
spec:
  source:
    fromSandbox: {name: agent}
  replicas: 2
  ttl: 8h
