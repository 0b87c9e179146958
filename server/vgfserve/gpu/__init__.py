"""Internal: the only code that talks to Vulkan. Importing it needs no Vulkan loader."""
