# Three copies of the running Sandbox "counter", all of one instant: try-0, try-1 and try-2.
# Add more from the same instant with: kubectl scale sandbox try --replicas 5
apiVersion: ramet.dev/v1
kind: Sandbox
metadata:
  name: try
spec:
  source:
    fromSandbox:
      name: counter
  replicas: 3
  forkPointRetention: Forever
