"""Internal: what front ends, the engine and the supervisor know of each other.

Whatever crosses between a front end and the engine is plain data, which can be pickled. Nothing here imports
gRPC or Vulkan.
"""
