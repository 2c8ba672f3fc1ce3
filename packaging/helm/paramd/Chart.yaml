apiVersion: v2
name: paramd
description: A managed cluster of paramd, the parameter server
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.25.0-0"
