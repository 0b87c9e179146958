# For `promtool test rules`. In each test, `a` must raise the alert and `b` must not.
rule_files: [../../deploy/monitoring/alerts.yaml]

tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="vgf-serve", instance="a"}', values: 1 0x20}
      - {series: 'up{job="vgf-serve", instance="b"}', values: 1x21}
    alert_rule_test:
      - eval_time: 20m
        alertname: VgfServeDown
        exp_alerts:
          - exp_labels: {job: vgf-serve, instance: a, severity: critical}
            exp_annotations:
              summary: A replica does not answer. If it cannot start, its log says why.

  - interval: 1m
    input_series:
      - {series: 'vgf_ready{instance="a"}', values: 0x21}
      - {series: 'vgf_ready{instance="b"}', values: 0x8 1x12}
    alert_rule_test:
      - eval_time: 20m
        alertname: VgfServeNotReady
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: A replica has not been ready for ten minutes. /ready on its metrics port says why.

  - interval: 1m
    input_series:
      - {series: 'vgf_engine_up{instance="a", engine="0"}', values: 1x10 0x10}
      - {series: 'vgf_engine_up{instance="b", engine="0"}', values: 1x10 0 1x6 0x2}
    alert_rule_test:
      - eval_time: 20m
        alertname: VgfServeDeviceLost
        exp_alerts:
          - exp_labels: {instance: a, engine: "0", severity: critical}
            exp_annotations:
              summary: An engine ended five minutes ago, and its replacement has not yet loaded its models.

  - interval: 1m
    input_series:
      - {series: 'vgf_engine_restarts_total{instance="a", engine="0"}', values: 0x21}
      - {series: 'vgf_engine_restarts_total{instance="a", engine="1"}', values: 0x10 1x10}
      - {series: 'vgf_engine_restarts_total{instance="b", engine="0"}', values: 0 1x20} # long ago
      - {series: 'vgf_engine_restarts_total{instance="b", engine="1"}', values: 2x10 0x10} # the replica restarted
    alert_rule_test:
      - eval_time: 20m
        alertname: VgfServeEngineRestarted
        exp_alerts:
          - exp_labels: {instance: a, engine: "1", severity: warning}
            exp_annotations:
              summary: An engine ended or hung, and was replaced. The log says why, and names any model at fault.

  - interval: 1m
    input_series:
      - {series: 'vgf_engine_restarts_total{instance="a", engine="0"}', values: 0x10 3x10} # all between two scrapes
      - {series: 'vgf_engine_restarts_total{instance="b", engine="0"}', values: 0x10 1 2x9}
      - {series: 'vgf_engine_restarts_total{instance="b", engine="1"}', values: 0x10 1 2x9}
    alert_rule_test:
      - eval_time: 20m
        alertname: VgfServeEngineCrashLoop
        exp_alerts:
          - exp_labels: {instance: a, engine: "0", severity: critical}
            exp_annotations:
              summary: An engine has been replaced three times in fifteen minutes.

  - interval: 1m
    input_series:
      - {series: 'vgf_front_end_restarts_total{instance="a"}', values: 0x10 1x10}
      - {series: 'vgf_front_end_restarts_total{instance="b"}', values: 0 1x20}
    alert_rule_test:
      - eval_time: 20m
        alertname: VgfServeFrontEndRestarted
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: A front end ended or hung, and was replaced. Its clients lost their connections.

  - interval: 1m
    input_series:
      - {series: 'vgf_process_start_time_seconds{instance="a"}', values: 1x10 2x10}
      - {series: 'vgf_process_start_time_seconds{instance="b"}', values: 1x21}
    alert_rule_test:
      - eval_time: 20m
        alertname: VgfServeRestarted
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: A whole replica has restarted. Its previous log says why, unless it was killed for lack of memory.

  - interval: 1m
    input_series:
      - {series: 'vgf_process_start_time_seconds{instance="a"}', values: 1x9 2 3 4x9}
      - {series: 'vgf_process_start_time_seconds{instance="b"}', values: 1x10 2x10}
    alert_rule_test:
      - eval_time: 20m
        alertname: VgfServeCrashLoop
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations:
              summary: A replica has restarted three times in fifteen minutes.

  - interval: 1m
    input_series:
      - {series: 'vgf_device_info{instance="a", type="cpu"}', values: 1x21}
      - {series: 'vgf_device_info{instance="b", type="discrete"}', values: 1x21}
    alert_rule_test:
      - eval_time: 20m
        alertname: VgfServeOnCpu
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: A replica runs on a CPU device. Run `vgf-serve doctor` there.

  - interval: 1m
    input_series:
      - {series: 'vgf_requests_total{model="a", status="OK"}', values: 0+100x21}
      - {series: 'vgf_requests_total{model="a", status="INTERNAL"}', values: 0+5x21}
      - {series: 'vgf_requests_total{model="b", status="INVALID_ARGUMENT"}', values: 0+50x21}
    alert_rule_test:
      - eval_time: 20m
        alertname: VgfServeErrors
        exp_alerts:
          - exp_labels: {model: a, severity: critical}
            exp_annotations:
              summary: Over 1% of a model's requests fail through no fault of the client.

  - interval: 1m
    input_series:
      - {series: 'vgf_requests_total{instance="a", status="OK"}', values: 0+100x21}
      - {series: 'vgf_requests_total{instance="a", status="RESOURCE_EXHAUSTED"}', values: 0+10x21}
      - {series: 'vgf_requests_total{instance="b", status="OK"}', values: 0+100x21}
      - {series: 'vgf_requests_total{instance="b", status="RESOURCE_EXHAUSTED"}', values: 0+1x21}
    alert_rule_test:
      - eval_time: 20m
        alertname: VgfServeOverloaded
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: Over 5% of requests meet a limit or expire. Add replicas, or raise the limit that the error names.

  - interval: 1m
    input_series:
      - {series: 'vgf_queue_seconds_bucket{model="a", le="1.0"}', values: 0+50x21}
      - {series: 'vgf_queue_seconds_bucket{model="a", le="2.5"}', values: 0+100x21}
      - {series: 'vgf_queue_seconds_bucket{model="a", le="+Inf"}', values: 0+100x21}
      - {series: 'vgf_queue_seconds_bucket{model="b", le="1.0"}', values: 0+100x21}
      - {series: 'vgf_queue_seconds_bucket{model="b", le="2.5"}', values: 0+100x21}
      - {series: 'vgf_queue_seconds_bucket{model="b", le="+Inf"}', values: 0+100x21}
    alert_rule_test:
      - eval_time: 20m
        alertname: VgfServeSlowQueue
        exp_alerts:
          - exp_labels: {model: a, severity: warning}
            exp_annotations:
              summary: One request in a hundred waits over a second for the device.

  - interval: 1m
    input_series:
      - {series: 'vgf_cache_evictions_total{instance="a"}', values: 0+30x21}
      - {series: 'vgf_cache_evictions_total{instance="b"}', values: 0+1x21}
    alert_rule_test:
      - eval_time: 20m
        alertname: VgfServeCacheThrashing
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: The models in use do not fit on the device together. Raise --cache-bytes, or spread them over more servers.

  - interval: 1m
    input_series:
      - {series: 'vgf_broken_models{instance="a"}', values: 1x21}
      - {series: 'vgf_broken_models{instance="b"}', values: 0x21}
    alert_rule_test:
      - eval_time: 20m
        alertname: VgfServeBrokenModel
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: A file in the model folder cannot be served. The log says which and why.

  - interval: 1m
    input_series:
      - {series: 'vgf_model_source_problem{instance="a"}', values: 0x10 1x10}
      - {series: 'vgf_model_source_problem{instance="b"}', values: 1x10 0x7 1x2}
    alert_rule_test:
      - eval_time: 20m
        alertname: VgfServeModelSource
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: The model folder or bucket cannot be followed, so its changes do not arrive. The log says why.

  - interval: 1m
    input_series:
      - {series: 'vgf_credentials_problem{instance="a"}', values: 0x10 1x10}
      - {series: 'vgf_credentials_problem{instance="b"}', values: 0x19 1x1}
    alert_rule_test:
      - eval_time: 20m
        alertname: VgfServeStaleCredentials
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: A certificate or token file cannot be reloaded, so the old credentials still hold. The log says why.

  - interval: 1m
    input_series:
      - {series: 'vgf_refused_calls_total{instance="a", status="UNAUTHENTICATED"}', values: 0+60x21}
      - {series: 'vgf_refused_calls_total{instance="b", status="UNAUTHENTICATED"}', values: 0x17 500x3}
      - {series: 'vgf_refused_calls_total{instance="b", status="PERMISSION_DENIED"}', values: 0+1x21}
    alert_rule_test:
      - eval_time: 20m
        alertname: VgfServeTokensRefused
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: Calls keep being refused for their token. The audit log names their peers.

  - interval: 1m
    input_series:
      - {series: 'vgf_version_requests_total{model="a", version="1", status="OK"}', values: 0+600x21}
      - {series: 'vgf_version_requests_total{model="a", version="2", status="INVALID_ARGUMENT"}', values: 0+60x21}
      - {series: 'vgf_version_requests_total{model="b", version="1", status="OK"}', values: 0+600x21}
      - {series: 'vgf_version_requests_total{model="b", version="1", status="INVALID_ARGUMENT"}', values: 0+60x21}
    alert_rule_test:
      - eval_time: 20m
        alertname: VgfServeVersionRejects
        exp_alerts:
          - exp_labels: {model: a, version: "2", severity: warning}
            exp_annotations:
              summary: Most requests do not fit this version. If it is new, its signature may have changed; roll it back.
