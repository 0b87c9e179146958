# From the repository's root: docker build -f deploy/Dockerfile -t vgf-serve .
FROM debian:13-slim

# Mesa has the AMD and Intel drivers. NVIDIA's is mounted from the host, and needs EGL, GLX and Xext to load,
# even with no display. Debian removes superseded versions, so pinned ones would soon fail to install.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        ca-certificates glslang-tools libegl1 libgl1 libgles2 libglvnd0 libglx0 libvulkan1 libxext6 \
        mesa-vulkan-drivers python3-venv \
    && rm -rf /var/lib/apt/lists/*

COPY . /tmp/source
RUN python3 -m venv /opt/vgf-serve \
    && /opt/vgf-serve/bin/pip install --no-cache-dir "/tmp/source[s3,traces]" \
    && rm -rf /tmp/source \
    && useradd --uid 10001 --user-group --home-dir /var/cache/vgf-serve --shell /usr/sbin/nologin vgf \
    && install -d -o vgf -g vgf /var/lib/vgf-serve /var/cache/vgf-serve

# GKE mounts NVIDIA's driver in /usr/local/nvidia, and sets no path to it. These add to the usual places,
# so Mesa's drivers are still found, and so is one that NVIDIA's toolkit mounts.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    VK_ADD_DRIVER_FILES=/usr/local/nvidia/share/vulkan/icd.d \
    __EGL_VENDOR_LIBRARY_DIRS=/usr/local/nvidia/share/glvnd/egl_vendor.d:/etc/glvnd/egl_vendor.d:/usr/share/glvnd/egl_vendor.d

# Without `graphics`, NVIDIA's toolkit mounts no Vulkan driver. `compute` adds libcuda, for --keep-gpu-awake.
# `gpu` makes a missing GPU an error, where Mesa's lavapipe would quietly serve from the CPU.
ENV PATH=/opt/vgf-serve/bin:$PATH \
    NVIDIA_DRIVER_CAPABILITIES=graphics,compute,utility \
    VGF_SERVE_DEVICE=gpu \
    VGF_SERVE_LISTEN=0.0.0.0:50051 \
    VGF_SERVE_HTTP_LISTEN=0.0.0.0:8000 \
    VGF_SERVE_METRICS_LISTEN=0.0.0.0:9464 \
    VGF_SERVE_STORE=/var/lib/vgf-serve \
    VGF_SERVE_CACHE_DIR=/var/cache/vgf-serve/kernels \
    VGF_SERVE_LOG_FORMAT=json \
    XDG_CACHE_HOME=/var/cache/vgf-serve

USER 10001:10001
VOLUME ["/var/lib/vgf-serve", "/var/cache/vgf-serve"]
EXPOSE 50051 8000 9464

# Through the metrics port, which needs no token or certificate, and past any http_proxy.
HEALTHCHECK --interval=15s --timeout=5s --start-period=60s CMD ["python", "-c", \
    "import urllib.request as web; web.build_opener(web.ProxyHandler({})).open('http://127.0.0.1:9464/ready')"]
ENTRYPOINT ["vgf-serve"]
CMD ["serve"]
