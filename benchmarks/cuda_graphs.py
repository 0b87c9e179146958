"""Times a case's network in PyTorch, eager and compiled, each replayed as a CUDA graph.

torch.compile takes minutes and one core, so each network has a process. They compile side by side, and are
timed in turn.
"""

import multiprocessing
import os
import statistics
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from typing import Any

MODES = ("eager", "compiled")

_graphs: dict[str, tuple[Any, object]] = {}  # in a peer's process: by mode, a graph and what it points into


class Peer:
    """One network at one batch size. It starts to compile at once."""

    def __init__(self, case_name: str, batch: int, modes: Sequence[str]) -> None:
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._captures = {mode: self._process.submit(_capture, case_name, batch, mode) for mode in modes}

    def wait_until_idle(self) -> None:
        wait(self._captures.values())

    def measure(self, mode: str, seconds: float) -> dict[str, float]:
        """The median time of a replay and a synchronise, with the arguments on the device."""
        self._captures[mode].result()
        return {"ms": self._process.submit(_replay, mode, seconds).result() * 1e3}

    def close(self) -> None:
        self._process.shutdown(wait=False, cancel_futures=True)  # PyTorch takes seconds to exit


def _capture(case_name: str, batch: int, mode: str) -> None:
    # Otherwise each of these processes would start a thread and a compiler for every core.
    os.environ.update(OMP_NUM_THREADS="1", TORCHINDUCTOR_COMPILE_THREADS="2")
    import networks
    import torch

    if not torch.cuda.is_available():
        raise RuntimeError("there is no CUDA device")
    torch.set_grad_enabled(False)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
    torch.backends.cudnn.benchmark = True
    network = networks.build(case_name, batch).to("cuda", networks.float_type(case_name))
    module, arguments = network
    if arguments[0].ndim == 4:
        module = module.to(memory_format=torch.channels_last)
        arguments = (arguments[0].contiguous(memory_format=torch.channels_last),)
    if mode == "compiled":
        # Freezing folds batch norms and merges products, but would take a cache for a constant.
        torch._inductor.config.freezing = not network.has_state
        module = torch.compile(module, dynamic=False)
    for _ in range(3):  # kernels are chosen here, which cannot be done during a capture
        module(*arguments)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = module(*arguments)
    torch.cuda.synchronize()
    _graphs[mode] = graph, (module, arguments, results)


def _replay(mode: str, seconds: float) -> float:
    import torch

    graph, times = _graphs[mode][0], []
    counted_from = time.perf_counter() + seconds / 5
    while (start := time.perf_counter()) < counted_from + seconds or not times:
        graph.replay()
        torch.cuda.synchronize()
        if start >= counted_from:
            times.append(time.perf_counter() - start)
    return statistics.median(times)
