"""An engine's process, which the supervisor starts."""

import logging
from functools import partial

from vgfserve.engine.clocks import hold_clocks
from vgfserve.engine.service import EngineService
from vgfserve.engine.vulkan_engine import VulkanEngine
from vgfserve.errors import PreconditionError
from vgfserve.protocol.board import Activities, Tally
from vgfserve.protocol.engine import Engine, Observer
from vgfserve.protocol.process import run_child
from vgfserve.protocol.settings import Settings
from vgfserve.runtime import Context, DeviceError, WorkloadError
from vgfserve.store.store import StoreReader

log = logging.getLogger("vgfserve.engine")


def _start(
    device: str,
    settings: Settings,
    store: StoreReader,
    observer: Observer,
    sequences: Tally,
    activities: Activities,
) -> Engine:
    try:
        context = Context.create(device, settings.backend, settings.cache_dir)
        engine = VulkanEngine(context, settings, store, observer, sequences, activities)
    except (DeviceError, WorkloadError) as error:
        raise PreconditionError(str(error)) from None
    if settings.keep_gpu_awake and not hold_clocks(context.info.uuid):
        log.warning(
            "--keep-gpu-awake has no effect: it needs an NVIDIA GPU and its libcuda.so.1",
            extra={"device": context.info.name},
        )
    return engine


run_child(partial(EngineService, _start))
