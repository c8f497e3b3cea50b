# Three copies of the interpreter: worker-0 to worker-2. Each gets SIGUSR2 before it runs again.
apiVersion: ramet.dev/v1
kind: Sandbox
metadata:
  name: worker
spec:
  source:
    fromSandbox:
      name: interpreter
  replicas: 3
  signalOnFork: true
