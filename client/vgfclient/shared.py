"""What the server shares with the client, so that both speak one wire format. Internal to this project."""

from ._channel import DEFAULT_ADDRESS, read_pem
from ._generated import workload_service_pb2 as pb
from ._wire import DATA_TYPES, DTYPES, SERVICE, parse, serialize

__all__ = ["DATA_TYPES", "DEFAULT_ADDRESS", "DTYPES", "SERVICE", "parse", "pb", "read_pem", "serialize"]
