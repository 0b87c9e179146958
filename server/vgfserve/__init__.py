"""Runs VGF workloads on any Vulkan GPU. The public packages are `runtime` and `vgf`."""

__version__ = "0.1.0"
