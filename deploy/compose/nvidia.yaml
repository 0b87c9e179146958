# An NVIDIA GPU, through the NVIDIA Container Toolkit.
services:
  vgf-serve:
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu, graphics, compute, utility]
