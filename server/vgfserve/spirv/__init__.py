"""Internal: reads, rewrites and builds SPIR-V modules."""
