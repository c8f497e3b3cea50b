apiVersion: v2
name: ramet
description: Forks running Linux microVMs on Kubernetes
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.31.0-0"
keywords: [microvm, sandbox, kvm]
