{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "portwise.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "portwise.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  # From anywhere, since no selector can name the API server.
  ingress:
    - ports: [{port: {{ .Values.controller.port }}}, {port: {{ .Values.controller.healthPort }}}]
{{- range .Values.networkPolicy.egressNamespaces }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $.Release.Name }}-controller
  namespace: {{ quote . }}
  labels: {{- include "portwise.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchExpressions: [{key: portwise.io/version, operator: Exists}]
  policyTypes: [Egress]
  egress:
    - ports: [{port: {{ $.Values.controller.port }}}]
      {{- /* No selector matches a pod on its node's network. */}}
      {{- if not $.Values.controller.hostNetwork }}
      to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ $.Release.Namespace | quote }}}
          podSelector:
            matchLabels: {{- include "portwise.selector" $ | nindent 14 }}
      {{- end }}
{{- end }}
{{- end }}
