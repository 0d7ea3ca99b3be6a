{{- with .Values.prometheus.podMonitor }}
{{- if .enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $.Release.Name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{ merge (dict) .labels (include "portwise.labels" $ | fromYaml) | toJson }}
spec:
  # Sidecars and controllers are known by the name of their port.
  namespaceSelector: {any: true}
  selector: {}
  podMetricsEndpoints:
    - port: portwise-health
      interval: {{ .interval }}
      relabelings:
        - {targetLabel: job, replacement: portwise}
        # Flagger's queries select by these.
        - {sourceLabels: [__meta_kubernetes_namespace], targetLabel: kubernetes_namespace}
        - {sourceLabels: [__meta_kubernetes_pod_name], targetLabel: kubernetes_pod_name}
{{- end }}
{{- end }}
