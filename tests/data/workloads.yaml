# One workload of each kind, with the values that a careless YAML round trip would change.
---
# Source: shop/templates/service.yaml
apiVersion: v1
kind: Service
metadata: {name: shop}  # stays as it is
spec:
  ports: [{port: 80}]
---
# Source: shop/templates/pod.yaml
apiVersion: v1
kind: Pod
metadata:
  name: pod
  labels: {version: "1.10", build: "0644", flag: "on", short: "y", power: "1e3", hex: "0x1F", nothing: "null"}
  annotations:
    clock: "12:30"
    day: 2026-01-02
    grouped: "1_000"
    script: |
      line one
        indented: # not a comment
      ---
    padded: "  both ends \n"
    long: word word word word word word word word word word word word word word word word word word word  word
    accents: "é \u0085 \u2028 \t 😀"
spec:
  automountServiceAccountToken: no
  initContainers:
    - {name: first, image: app}
  containers:
    - &app
      name: app
      image: app
      ports: [{name: web, containerPort: 8080}]
      resources: {limits: {cpu: 0.5}}
      livenessProbe:
        httpGet: {path: /live, port: web, httpHeaders: [{name: X-Key, value: $(HOME)}]}
        timeoutSeconds: 3
      readinessProbe: {tcpSocket: {port: 8080}}
      startupProbe: {grpc: {port: 50051, service: shop}}
    - <<: *app
      name: twin
  volumes:
    - {name: files, configMap: {name: files, defaultMode: 0644}}
---
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: deployment}
spec:
  selector: {matchLabels: {app: a}}
  template:
    metadata: {labels: {app: a}}
    spec: {containers: [{name: app, image: app}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: statefulset}
spec:
  selector: {matchLabels: {app: b}}
  template:
    metadata: {labels: {app: b}}
    spec: {containers: [{name: app, image: app}]}
--- # a comment on the marker
apiVersion: v1
kind: List
items:
  - apiVersion: apps/v1
    kind: DaemonSet
    metadata: {name: daemonset}
    spec:
      selector: {matchLabels: {app: c}}
      template:
        metadata: {labels: {app: c}}
        spec: {containers: [{name: app, image: app}]}
  - apiVersion: batch/v1
    kind: Job
    metadata: {name: job}
    spec:
      template:
        spec: {restartPolicy: Never, containers: [{name: app, image: app}]}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: cronjob}
spec:
  schedule: "* * * * *"
  jobTemplate:
    spec:
      template:
        spec: {restartPolicy: Never, containers: [{name: app, image: app}]}
