"""Internal: runs models on one Vulkan device, with its cache, batches and sequences. It has no network."""
