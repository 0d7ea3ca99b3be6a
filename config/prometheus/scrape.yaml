# Add this to prometheus.yml. It finds sidecars and controllers by the name of their port.
scrape_configs:
  - job_name: portwise
    kubernetes_sd_configs:
      - role: pod
    relabel_configs:
      - source_labels: [__meta_kubernetes_pod_container_port_name, __meta_kubernetes_pod_phase]
        regex: portwise-health;Running
        action: keep
      - {source_labels: [__meta_kubernetes_namespace], target_label: namespace}
      - {source_labels: [__meta_kubernetes_pod_name], target_label: pod}
      # Flagger's queries select by these.
      - {source_labels: [namespace], target_label: kubernetes_namespace}
      - {source_labels: [pod], target_label: kubernetes_pod_name}
