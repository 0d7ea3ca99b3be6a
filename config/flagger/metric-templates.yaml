# Metrics for Flagger's analysis. Unlike its built-in ones, they cannot be mixed up with an application's
# own http_request_duration_seconds. Set each address to that of your Prometheus.
apiVersion: flagger.app/v1beta1
kind: MetricTemplate
metadata:
  name: portwise-client-success-rate
spec:
  provider: {type: prometheus, address: "http://flagger-prometheus.flagger-system:9090"}
  # In percent, as the sidecars of the canary's clients saw it: after retries, and with timeouts.
  query: |
    100 * (
      sum(rate(portwise_route_requests_total{backend=~"{{ namespace }}/{{ service }}-canary:.*", result="success"}[{{ interval }}]))
      or vector(0)
    ) / sum(rate(portwise_route_requests_total{backend=~"{{ namespace }}/{{ service }}-canary:.*"}[{{ interval }}]))
---
apiVersion: flagger.app/v1beta1
kind: MetricTemplate
metadata:
  name: portwise-success-rate
spec:
  provider: {type: prometheus, address: "http://flagger-prometheus.flagger-system:9090"}
  # In percent, as the canary's own sidecars saw it, with mirrored requests.
  query: |
    100 * (
      sum(rate(portwise_http_requests_total{
        direction="inbound", kubernetes_namespace="{{ namespace }}",
        kubernetes_pod_name=~"{{ target }}-[0-9a-z]+-[0-9a-z]+",
        status!~"5..|429|none", grpc_status!~"2|4|8|12|13|14|15"
      }[{{ interval }}]))
      or vector(0)
    ) / sum(rate(portwise_http_requests_total{
      direction="inbound", kubernetes_namespace="{{ namespace }}",
      kubernetes_pod_name=~"{{ target }}-[0-9a-z]+-[0-9a-z]+"
    }[{{ interval }}]))
---
apiVersion: flagger.app/v1beta1
kind: MetricTemplate
metadata:
  name: portwise-duration
spec:
  provider: {type: prometheus, address: "http://flagger-prometheus.flagger-system:9090"}
  # The 99th percentile in milliseconds, as the canary's own sidecars saw it.
  query: |
    1000 * histogram_quantile(0.99, sum by (le) (rate(portwise_http_request_duration_seconds_bucket{
      direction="inbound", kubernetes_namespace="{{ namespace }}",
      kubernetes_pod_name=~"{{ target }}-[0-9a-z]+-[0-9a-z]+"
    }[{{ interval }}])))
