"""Internal: what front ends, engines and the supervisor know of each other, and how they reach each other.

Tensors cross between them in shared memory. All else is plain data. Nothing here imports gRPC or Vulkan.
"""
