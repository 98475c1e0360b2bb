apiVersion: v2
name: rekindle
description: Serves LLM conversations without computing the same prefix twice.
type: application
version: 0.2.0
appVersion: 0.2.0
# Scheduling gates and the preStop sleep action both need Kubernetes 1.30.
kubeVersion: ">=1.30.0-0"
