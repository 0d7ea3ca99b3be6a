{{- define "portwise.selector" -}}
app.kubernetes.io/name: portwise
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "portwise.labels" -}}
{{ include "portwise.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "portwise.metadata" -}}
name: {{ .Release.Name }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "portwise.labels" . | nindent 2 }}
{{- end }}

{{- define "portwise.cniSelector" -}}
app.kubernetes.io/name: portwise-cni
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "portwise.cniMetadata" -}}
name: {{ .Release.Name }}-cni
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "portwise.labels" . | nindent 2 }}
{{- end }}

{{- define "portwise.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion | toYaml | trimAll "\"" }}
{{- end }}

{{- define "portwise.secret" -}}
{{ .Values.certificate.existingSecret | default (printf "%s-certificate" .Release.Name) }}
{{- end }}

{{/* The parentheses let an upgrade reuse values that have no mesh section. */}}
{{- define "portwise.meshSecret" -}}
{{ (.Values.mesh).existingSecret | default (printf "%s-mesh-ca" .Release.Name) }}
{{- end }}

{{- define "portwise.port" -}}
{{ .Values.controller.port | default 8443 }}
{{- end }}

{{- define "portwise.healthPort" -}}
{{ .Values.controller.healthPort | default 4190 }}
{{- end }}

{{/* Makes a mapping's schema refuse any field but these. A null counts as a field, and as unset. */}}
{{- define "portwise.onlyFields" -}}
x-kubernetes-preserve-unknown-fields: true
x-kubernetes-validations:
  - rule: "size(dyn(self)) == 0{{ range . }} + (has(self.{{ eq . "namespace" | ternary "__namespace__" . }}) ? 1 : 0){{ end }}"
    message: has an unknown or empty field. Its fields are {{ join ", " . }}
{{- end }}
