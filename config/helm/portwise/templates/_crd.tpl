{{/*
Makes a mapping's schema refuse an empty field, and any field but `fields`.

CEL can count a mapping's fields, but sees the name only of one that the schema declares. So the
likely `slips` are declared too, each with the field that was meant. A null counts as a field and
as unset, so the message also names each `nullable` field that may be the cause. A loop over the
keys would exceed the cost limit of Kubernetes 1.29.
*/}}
{{- define "portwise.onlyFields" -}}
{{- $all := join ", " .fields -}}
x-kubernetes-preserve-unknown-fields: true
x-kubernetes-validations:
  - rule: "size(dyn(self)) == 0{{ range .fields }} + (has(self.{{ include "portwise.celName" . }}) ? 1 : 0){{ end }}"
    message: has an unknown or empty field. Its fields are {{ $all }}
    messageExpression: >-
      {{- range $slip, $meant := .slips }}
      has(dyn(self).{{ $slip }}) ? 'has the unknown field {{ $slip }}. Write {{ $meant }}' :
      {{- end }}
      'has a field that is none of {{ $all }}'
      {{- range .nullable }}
      + (has(self.{{ include "portwise.celName" . }}) ? '' : ', or an empty {{ . }}')
      {{- end }}
      + '. portwise check names it'
{{- end }}

{{/* Declares the slips of portwise.onlyFields, which refuses each of them. */}}
{{- define "portwise.slips" -}}
{{- range $slip, $meant := .slips }}
{{ $slip }}: {description: Always refused. Write {{ $meant }}., nullable: true, x-kubernetes-preserve-unknown-fields: true}
{{- end }}
{{- end }}

{{/* CEL reserves the word namespace. */}}
{{- define "portwise.celName" -}}
{{ eq . "namespace" | ternary "__namespace__" . }}
{{- end }}
