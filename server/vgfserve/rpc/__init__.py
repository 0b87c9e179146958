"""Internal: the gRPC services, access control, status codes and the metrics endpoint."""
