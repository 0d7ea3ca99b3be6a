# For `promtool test rules`.
rule_files: [../../config/prometheus/alerts.yaml]
tests:
  - name: a single mismatch fires, though its series is new, and then clears
    interval: 1m
    input_series:
      - series: portwise_mismatches_total{namespace="prod", service="prod/kafka", port="9092", observed="kafka", action="refused"}
        values: _x5 1x30
    promql_expr_test:
      - {eval_time: 4m, expr: 'count(ALERTS)', exp_samples: []}
      - eval_time: 7m
        expr: count(ALERTS{alertname="PortwiseMismatch", alertstate="firing"})
        exp_samples: [{labels: "{}", value: 1}]
      - {eval_time: 20m, expr: 'count(ALERTS)', exp_samples: []}
  - name: sidecars with no controller
    interval: 1m
    input_series:
      - {series: 'portwise_controller_sidecars{}', values: 1x5 stale}
      - {series: 'portwise_discovery_subscriptions{namespace="prod"}', values: 3x30}
      - {series: 'portwise_discovery_age_seconds{namespace="prod"}', values: 3x5 60+60x25}
    promql_expr_test:
      - {eval_time: 5m, expr: 'count(ALERTS)', exp_samples: []}
      - eval_time: 20m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="PortwiseControllerDown"}', value: 1}
          - {labels: '{alertname="PortwiseDiscoveryStale"}', value: 1}
  - name: one denial fires with its caller, and a mode that waits for a restart fires in time
    interval: 1m
    input_series:
      - series: portwise_access_denials_total{namespace="shop", port="5432", peer_identity="spiffe://a/ns/b/sa/c", mode="audit"}
        values: _x5 1x30
      - {series: 'portwise_mtls_needs_restart{namespace="shop"}', values: 0x5 1x30}
    promql_expr_test:
      - eval_time: 7m
        expr: count by (alertname, peer_identity) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="PortwiseAccessDenied", peer_identity="spiffe://a/ns/b/sa/c"}', value: 1}]
      - eval_time: 25m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="PortwiseModeNeedsRestart"}', value: 1}]
  - name: a rule that cannot be applied fires at once, and plaintext once it has lasted
    interval: 1m
    input_series:
      - {series: 'portwise_denied_requests_total{service="shop/web", port="80", cause="invalid-rule"}', values: _x5 1x50}
      - {series: 'portwise_mesh_connections_total{service="shop/web", plaintext_reason="not-meshed"}', values: 0+5x55}
      - {series: 'portwise_mesh_connections_total{service="shop/db", plaintext_reason=""}', values: 0+5x55}
    promql_expr_test:
      - eval_time: 7m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="PortwiseRouteNotApplied"}', value: 1}]
      - eval_time: 45m
        expr: count by (alertname, service) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="PortwisePlaintext", service="shop/web"}', value: 1}]
