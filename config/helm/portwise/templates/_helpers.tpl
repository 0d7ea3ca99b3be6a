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

{{- define "portwise.meshSecret" -}}
{{ .Values.mesh.existingSecret | default (printf "%s-mesh-ca" .Release.Name) }}
{{- end }}
