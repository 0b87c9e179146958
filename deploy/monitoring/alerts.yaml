groups:
  - name: vgf-serve
    rules:
      - alert: VgfServeDown
        expr: up{job="vgf-serve"} == 0 or absent(up{job="vgf-serve"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A replica does not answer. If it cannot start, its log says why.

      - alert: VgfServeNotReady
        expr: vgf_ready == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A replica has not been ready for ten minutes. /ready on its metrics port says why.

      - alert: VgfServeDeviceLost
        expr: vgf_engine_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: An engine ended five minutes ago, and its replacement has not yet loaded its models.

      # An engine is often replaced between two scrapes, so that only the counter shows it.
      - alert: VgfServeEngineRestarted
        expr: increase(vgf_engine_restarts_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: An engine ended or hung, and was replaced. The log says why, and names any model at fault.

      - alert: VgfServeEngineCrashLoop
        expr: increase(vgf_engine_restarts_total[15m]) >= 3
        labels: {severity: critical}
        annotations:
          summary: An engine has been replaced three times in fifteen minutes.

      - alert: VgfServeFrontEndRestarted
        expr: increase(vgf_front_end_restarts_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A front end ended or hung, and was replaced. Its clients lost their connections.

      # The start time is the supervisor's.
      - alert: VgfServeRestarted
        expr: changes(vgf_process_start_time_seconds[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A whole replica has restarted. Its previous log says why, unless it was killed for lack of memory.

      - alert: VgfServeCrashLoop
        expr: changes(vgf_process_start_time_seconds[15m]) >= 3
        labels: {severity: critical}
        annotations:
          summary: A replica has restarted three times in fifteen minutes.

      - alert: VgfServeOnCpu
        expr: max by (instance) (vgf_device_info{type="cpu"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A replica runs on a CPU device. Run `vgf-serve doctor` there.

      - alert: VgfServeErrors
        expr: >-
          sum by (model) (rate(vgf_requests_total{status=~"INTERNAL|UNAVAILABLE|DATA_LOSS"}[5m]))
          / sum by (model) (rate(vgf_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 1% of a model's requests fail through no fault of the client.

      - alert: VgfServeOverloaded
        expr: >-
          sum by (instance) (rate(vgf_requests_total{status=~"RESOURCE_EXHAUSTED|DEADLINE_EXCEEDED"}[5m]))
          / sum by (instance) (rate(vgf_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of requests meet a limit or expire. Add replicas, or raise the limit that the error names.

      - alert: VgfServeSlowQueue
        expr: histogram_quantile(0.99, sum by (model, le) (rate(vgf_queue_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One request in a hundred waits over a second for the device.

      - alert: VgfServeCacheThrashing
        expr: rate(vgf_cache_evictions_total[10m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The models in use do not fit on the device together. Raise --cache-bytes, or spread them over more servers.

      - alert: VgfServeBrokenModel
        expr: vgf_broken_models > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A file in the model folder cannot be served. The log says which and why.

      - alert: VgfServeModelSource
        expr: vgf_model_source_problem > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The model folder or bucket cannot be followed, so its changes do not arrive. The log says why.

      - alert: VgfServeStaleCredentials
        expr: vgf_credentials_problem > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A certificate or token file cannot be reloaded, so the old credentials still hold. The log says why.

      - alert: VgfServeTokensRefused
        expr: sum by (instance) (rate(vgf_refused_calls_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Calls keep being refused for their token. The audit log names their peers.

      - alert: VgfServeVersionRejects
        expr: >-
          sum by (model, version) (rate(vgf_version_requests_total{status="INVALID_ARGUMENT"}[5m]))
          / sum by (model, version) (rate(vgf_version_requests_total[5m])) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Most requests do not fit this version. If it is new, its signature may have changed; roll it back.
