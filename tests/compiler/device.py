"""Runs a VGF with chosen compiler options, on a device whose limits may be shrunk."""

import random
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from tests.compiler.programs import read_module
from vgfserve.compiler import Options, list_schedules
from vgfserve.runtime import CompiledExecution, Context, Session, Workload
from vgfserve.runtime._build.compiled import variants_of
from vgfserve.runtime._context.context import device_of

# The least that Vulkan 1.2 guarantees. Any device can run what is compiled for this.
MINIMAL = {
    "max_workgroup_size": 128,
    "max_shared_bytes": 16384,
    "max_bindings": 4,
    "binding_alignment": 256,
    "storage_8bit": False,
    "storage_16bit": False,
    "packed_dot_product": False,
    "rounds_halves": False,
    "shuffles": False,
    "matrix_shapes": (),
    "workgroup_shapes": (),
}
# Drivers without fast dot products still run the instruction, so lavapipe can test those kernels.
DOT_PRODUCTS = {"packed_dot_product": True, "matrix_shapes": (), "workgroup_shapes": ()}
# Kernels are tiled by these, so a CPU can run the tilings that small and large GPUs get.
OTHER_DEVICES = [
    DOT_PRODUCTS | {"is_cpu": False, "multiprocessors": 1},
    {"is_cpu": False, "multiprocessors": 132},
    MINIMAL,
    MINIMAL | {"is_cpu": False, "multiprocessors": 4},
    {"max_workgroup_count": (3, 5, 65535), "max_binding_bytes": 1 << 16, "max_workgroup_size": 64},
]


class Device:
    def __init__(self):
        self.context = Context.create(backend="compute")
        self.target = device_of(self.context).target

    def close(self):
        self.context.close()

    @contextmanager
    def compiled(self, vgf, limits=None, **options):
        """`vgf` may also be a Workload."""
        workload = vgf if isinstance(vgf, Workload) else Workload.from_vgf(vgf)
        device_of(self.context).target = replace(self.target, **limits or {})
        try:
            with CompiledExecution(self.context, workload) as compiled:
                variants_of(compiled).compiler_options = Options(verify=True, **options)
                yield compiled
        finally:
            device_of(self.context).target = self.target

    def plan(self, vgf, limits=None, **options):
        with self.compiled(vgf, limits, **options) as compiled:
            return compiled.compile()

    def schedules(self, vgf, limits=None, **options):
        module, target = read_module(vgf), replace(self.target, **limits or {})
        return list_schedules(module, [port.shape for port in module.inputs], target, Options(**options))

    def random_schedules(self, vgf, seed, limits=None, **options):
        """For each group, a legal schedule that is not the cost model's, unless that is the only one."""
        chance = random.Random(seed)
        return tuple(
            chance.choice([other for other in candidates if other != chosen] or [chosen])
            for chosen, candidates in self.schedules(vgf, limits, **options)
        )

    def run(self, vgf, *arrays, limits=None, **options):
        """The outputs, in order."""
        with self.compiled(vgf, limits, **options) as compiled, Session(self.context, compiled) as session:
            return list(session.run({f"input_{i}": x for i, x in enumerate(arrays)}, timeout=120).values())

    def check(self, case, *, batched=False, limits=None, **options):
        """Runs a traced case's requests, in one batch or in turn, and compares them with the reference."""
        options = {"precision": case.precision} | options
        requests = len(case.inputs["input_0"])
        rounds = []
        with (
            self.compiled(case.vgf, limits, **options) as compiled,
            Session(self.context, compiled) as session,
        ):
            # Where operators cancel, the converter aliases an output to an input, which rules out a batch.
            batch = requests if batched and compiled.batchable else 1
            execution = session.stage(batch)
            for first in range(0, requests, batch):
                for name, array in execution.inputs.items():
                    array[...] = case.inputs[name][first : first + batch]
                execution.run(timeout=120)
                rounds.append({name: array.copy() for name, array in execution.outputs.items()})
        results = {name: np.concatenate([outputs[name] for outputs in rounds]) for name in rounds[0]}
        case.check(results, f"batch {batch}, limits {limits}, options {options}:")
