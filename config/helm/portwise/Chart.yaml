apiVersion: v2
name: portwise
description: A sidecar proxy that handles each port as its appProtocol declares
type: application
version: 0.2.0
appVersion: 0.2.0
# Native sidecars are on by default from 1.29.
kubeVersion: ">= 1.29.0-0"
