# The server, Prometheus and Grafana, all published on loopback only. Add the file for your GPU:
#   docker compose -f compose.yaml -f nvidia.yaml up
name: vgf-serve

services:
  vgf-serve:
    image: vgf-serve
    build:
      context: ../..
      dockerfile: deploy/Dockerfile
    environment:
      VGF_SERVE_MANAGE_TOKEN: ${VGF_SERVE_MANAGE_TOKEN:?choose a token, for example with openssl rand -hex 16}
      VGF_SERVE_DEVICE: ${VGF_SERVE_DEVICE:-gpu}
    ports:
      - 127.0.0.1:50051:50051 # gRPC
      - 127.0.0.1:8000:8000 # HTTP
    volumes:
      - store:/var/lib/vgf-serve
      - cache:/var/cache/vgf-serve
    read_only: true
    tmpfs:
      - /tmp
    cap_drop:
      - ALL
    security_opt:
      - no-new-privileges:true
    init: true
    restart: unless-stopped # the server exits if its device stays lost
    stop_grace_period: 35s # --drain-seconds, and time for its processes to end

  prometheus:
    image: prom/prometheus:v3.5.0
    ports:
      - 127.0.0.1:9090:9090
    volumes:
      - ../monitoring/prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../monitoring/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - prometheus:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/vgf-serve.json
    ports:
      - 127.0.0.1:3000:3000
    volumes:
      - ./grafana-datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ./grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/vgf-serve.yaml:ro
      - ../monitoring/dashboard.json:/etc/grafana/dashboards/vgf-serve.json:ro
    restart: unless-stopped

volumes:
  store:
  cache:
  prometheus:
