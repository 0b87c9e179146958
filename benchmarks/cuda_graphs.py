"""Times the same networks in PyTorch: fp16, channels last, batch norm folded, replayed as a CUDA graph."""

import statistics
import time
from collections.abc import Callable

import torch
from torch.fx.experimental.optimization import fuse
from torchvision import models

_IMAGE = (3, 224, 224)


def _minilm_encoder() -> torch.nn.Module:
    """Without the embeddings, mask and pooling, which our time includes."""
    layer = torch.nn.TransformerEncoderLayer(384, 12, 1536, activation="gelu", batch_first=True)
    return torch.nn.TransformerEncoder(layer, 6)


# By a case's name up to its first underscore: the network, and the shape of one input.
_ARCHITECTURES: dict[str, tuple[Callable[[], torch.nn.Module], tuple[int, ...]]] = {
    "resnet18": (lambda: fuse(models.resnet18().eval()), _IMAGE),
    "resnet50": (lambda: fuse(models.resnet50().eval()), _IMAGE),
    "mobilenetv2": (lambda: fuse(models.mobilenet_v2().eval()), _IMAGE),
    "minilm": (_minilm_encoder, (128, 384)),
    "vittiny": (lambda: models.VisionTransformer(224, 16, 12, 3, 192, 768), _IMAGE),
}


@torch.inference_mode()
def measure(case_name: str, batch: int, seconds: float) -> dict[str, float]:
    """The median time of a replay and a synchronise, with the input on the device."""
    architecture = case_name.split("_")[0]
    if architecture not in _ARCHITECTURES:
        raise RuntimeError(f"there is no PyTorch network for {architecture}")
    if not torch.cuda.is_available():
        raise RuntimeError("there is no CUDA device")
    torch.backends.cudnn.benchmark = True
    build, shape = _ARCHITECTURES[architecture]
    network = build().eval().to("cuda", torch.float16, memory_format=torch.channels_last)
    x = torch.randn(batch, *shape, device="cuda", dtype=torch.float16)
    if x.ndim == 4:
        x = x.contiguous(memory_format=torch.channels_last)
    for _ in range(3):  # cuDNN chooses its kernels here, which it cannot do during a capture
        network(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        network(x)
    times: list[float] = []
    counted_from = time.perf_counter() + seconds / 5
    while (start := time.perf_counter()) < counted_from + seconds:
        graph.replay()
        torch.cuda.synchronize()
        if start >= counted_from:
            times.append(time.perf_counter() - start)
    return {"ms": statistics.median(times) * 1e3}
