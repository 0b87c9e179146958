# An NVIDIA GPU, through the NVIDIA Container Toolkit. For two, set `count: 2` and VGF_SERVE_DEVICE=0,1.
services:
  vgf-serve:
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu, graphics, compute, utility]
