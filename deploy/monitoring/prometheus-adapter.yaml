# Values for the prometheus-adapter Helm chart: the metric that ../kubernetes/autoscaler.yaml reads.
rules:
  custom:
    - seriesQuery: vgf_queue_depth{namespace!="", pod!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      metricsQuery: sum by (<<.GroupBy>>) (avg_over_time(<<.Series>>{<<.LabelMatchers>>}[2m]))
