"""Internal: runs models on one Vulkan device, with its cache, batches and sequences. It has no network."""

from vgfserve.engine.vulkan_engine import VulkanEngine

__all__ = ["VulkanEngine"]
