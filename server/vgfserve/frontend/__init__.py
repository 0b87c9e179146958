"""Internal: both gRPC services, access control and admission. It knows the engine only by its protocol."""
