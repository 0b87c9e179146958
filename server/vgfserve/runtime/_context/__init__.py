"""A device with its back end, and the Vulkan objects behind resources."""
