"""Builds kernels for one GPU, in a process whose driver believes that it has it. Nothing runs on a shim."""

import logging
import sys
from collections import Counter
from dataclasses import asdict, replace
from logging.handlers import BufferingHandler

from tests.vendors.gpus import GPUS
from tests.vendors.statistics import recording
from vgfserve.runtime import CompiledExecution, Context, Session, Workload
from vgfserve.runtime._context.context import device_of
from vgfserve.runtime.hosting import programs_of
from vgfserve.selftest import FAMILIES, all_problems, workload_of
from vgfserve.spirv.pieces import with_first_workgroup

MOST_SPILLS = 32  # in any one kernel, as its driver counts them
_BATCHES = 1, 32
_ROOM = "max_workgroup_count", "max_bindings", "max_binding_bytes", "max_buffer_bytes"


def _differences(reported, recorded):
    """A driver may allow more than the tests assume, but no less."""
    for (name, value), expected in zip(asdict(reported).items(), asdict(recorded).values(), strict=True):
        if name == "matrix_shapes":
            value, expected = (sorted(map(str, shapes)) for shapes in (value, expected))
        if value < expected if name in _ROOM else value != expected:
            yield f"{name} is {value}, but tests/compiler/targets.py has {expected}, from Mesa 26.1"


def _expected_families(target):
    """It takes a driver of NVIDIA's own to build for a workgroup's matrices."""
    unused = {"workgroup-attention"}
    if target.matrix_shapes or not target.packed_dot_product:
        unused.add("dot-product")
    if not target.matrix_shapes:
        unused |= {"cooperative-matrix", "few-rows", "subgroup-attention"}
    if target.matrix_registers < 128:
        unused.add("subgroup-attention")
    return set(FAMILIES) - unused


def _wrapped(context):
    with Context.wrap(*vars(context.handles).values(), features=context.features) as wrapped:
        return device_of(wrapped).target


def _dispatches(context, workload):
    """Each with its kernel. The commands are submitted too, so that the validation layer sees them."""
    with CompiledExecution(context, workload) as compiled, Session(context, compiled) as session:
        for batch in _BATCHES if compiled.batchable else (1,):
            for program in programs_of(compiled.compile(batch)):
                yield from ((each, program.kernels[each.kernel]) for each in program.dispatches)
        with session.stage() as execution:
            execution.submit()
            execution.wait(timeout=60)


def build(name, models):
    """Prints a summary, and returns the faults."""
    gpu, messages = GPUS[name], BufferingHandler(sys.maxsize)
    logging.getLogger("vgfserve.validation").addHandler(messages)
    workloads = map(Workload.from_vgf, models) if models else map(workload_of, all_problems())
    with recording() as statistics, Context.create("gpu", "compute") as context:
        opened = device_of(context)
        faults = list(_differences(opened.target, gpu.target))
        if bool(_wrapped(context).matrix_shapes) != bool(opened.target.matrix_shapes):
            faults.append("a wrapped device makes another choice of matrices")
        opened.target = replace(opened.target, **gpu.changes)
        built = {kernel.spirv: step for each in workloads for step, kernel in _dispatches(context, each)}
    spills = {
        code: (statistics.get(code) or statistics[with_first_workgroup(code)])[gpu.driver.spills]
        for code in built
    }
    families = Counter(step.path for step in built.values())
    print(
        f"{name}: {context.info.name.strip()}, {context.info.driver}\n"
        f"    {len(built)} kernels, of which {sum(map(bool, spills.values()))} spill, at most "
        f"{max(spills.values())} times: {', '.join(f'{count} {path}' for path, count in families.items())}"
    )
    faults += [
        f"{spills[code]} spills in {step.path}: {step.detail}"
        for code, step in built.items()
        if spills[code] > MOST_SPILLS
    ]
    if not models and (missing := _expected_families(gpu.target) - set(families)):
        faults.append(f"no kernel was built for {sorted(missing)}")
    if "VGF_SUBMIT_SECONDS" in gpu.variables and statistics.keys() <= built.keys():
        faults.append("no kernel was built to run in pieces")
    return faults + [record.getMessage() for record in messages.buffer]


if __name__ == "__main__":
    found = build(sys.argv[1], sys.argv[2:])
    print("".join(f"    FAILED: {fault}\n" for fault in found), end="")
    sys.exit(bool(found))
