apiVersion: ramet.dev/v1
kind: SandboxPool
metadata:
  name: shell
spec:
  replicas: 1
  template:
    image: registry.lab:5000/busybox:latest
    init:
      - [sh, -c, "echo built once >/etc/motd"]
