# Eight copies of the running server: copy-0 to copy-7.
# Leave signalOnFork off, since PostgreSQL has its own uses for SIGUSR2.
apiVersion: ramet.dev/v1
kind: Sandbox
metadata:
  name: copy
spec:
  source:
    fromSandbox:
      name: bank
  replicas: 8
  readiness:
    tcpSocket:
      port: 5432
