"""What the operator chooses about the server. Each field is the `serve` option of about that name."""

from dataclasses import dataclass, fields
from enum import StrEnum
from pathlib import Path

from vgfserve.errors import TooLargeError

MIB, GIB = 1 << 20, 1 << 30


class Uploads(StrEnum):
    """What clients may send to be run."""

    ALL = "all"
    GRAPHS = "graphs"
    NONE = "none"


@dataclass(frozen=True)
class Settings:
    store: Path
    cache_dir: Path
    models: Path | str | None  # a folder, or an s3:// URL
    uploads: Uploads
    cache_bytes: int | None  # None: sized for the device
    poll_seconds: float
    precision: str  # "strict", "default" or "fast"
    cpus: float  # not an option: what the container may use
    front_ends: int
    devices: tuple[str, ...]  # one for each engine
    backend: str
    keep_gpu_awake: bool
    strict_readiness: bool
    strict_versions: bool

    max_batch_size: int
    max_loaded_models: int
    max_model_bytes: int
    max_tensor_bytes: int
    max_json_bytes: int
    max_model_device_bytes: int
    max_operators: int
    max_queued_bytes: int
    max_streams: int
    max_sequences: int
    max_sequence_idle_seconds: float
    max_store_bytes: int
    max_compile_seconds: float
    max_run_seconds: float

    def limits(self) -> dict[str, float]:
        """By option name."""
        names = (field.name for field in fields(self) if field.name.startswith("max_"))
        return {name.replace("_", "-"): getattr(self, name) for name in names}

    def check_tensor(self, name: str, size: int) -> None:
        if size > self.max_tensor_bytes:
            raise TooLargeError(
                f"tensor {name!r} takes {size} bytes; "
                f"the limit on tensor size is {self.max_tensor_bytes} (--max-tensor-bytes)"
            )

    def check_model(self, size: int) -> None:
        if size > self.max_model_bytes:
            raise TooLargeError(
                f"the model takes {size} bytes; "
                f"the limit on model size is {self.max_model_bytes} (--max-model-bytes)"
            )
