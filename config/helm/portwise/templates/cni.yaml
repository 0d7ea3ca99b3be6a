{{- if .Values.cni.enabled }}
{{- $name := printf "%s-cni" .Release.Name }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "portwise.cniMetadata" . | nindent 2 }}
spec:
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  # It has no probe, so this is what stops a rollout of agents that fail at once.
  minReadySeconds: 2
  selector:
    matchLabels: {{- include "portwise.cniSelector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "portwise.cniSelector" . | nindent 8 }}
        portwise.io/inject: disabled
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      # The plugin's socket is on the node's network, and a waiting pod is found by its process.
      hostNetwork: true
      hostPID: true
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.cni.nodeSelector }}
      tolerations: {{ toJson .Values.cni.tolerations }}
      {{- with .Values.cni.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      containers:
        - name: agent
          image: {{ include "portwise.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - cni
            - --node=$(NODE)
            - --namespace={{ .Release.Namespace }}
            - --daemon-set={{ $name }}
            - --bin-dir=/host/bin
            - --conf-dir=/host/conf
            - --log-level={{ .Values.cni.logLevel }}
            - --log-format={{ .Values.cni.logFormat }}
          env:
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          resources: {{ toJson .Values.cni.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: bin, mountPath: /host/bin}
            - {name: conf, mountPath: /host/conf}
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              # To find, enter and change a pod's network, and to write files that are not root's.
              add: [SYS_PTRACE, SYS_ADMIN, NET_ADMIN, DAC_OVERRIDE, CHOWN]
            seLinuxOptions: {type: spc_t}
            seccompProfile: {type: RuntimeDefault}
      volumes:
        - {name: bin, hostPath: {path: {{ .Values.cni.binDir | quote }}, type: Directory}}
        - {name: conf, hostPath: {path: {{ .Values.cni.confDir | quote }}, type: Directory}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "portwise.cniMetadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "portwise.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "portwise.cniMetadata" . | nindent 2 }}
rules:
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [{{ $name }}], verbs: [get, list, watch]}
{{- range list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}Binding
metadata:
  name: {{ $name }}
  {{- if eq . "Role" }}
  namespace: {{ $.Release.Namespace | quote }}
  {{- end }}
  labels: {{- include "portwise.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ . }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
{{- end }}
