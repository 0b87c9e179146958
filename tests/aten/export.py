"""Exports the cases in cases/FAMILY.py whose source has changed, and writes archives/FAMILY.tar.xz.

Run it in an environment with PyTorch and ExecuTorch; it needs nothing of the product.
"""

import argparse
import copy
import functools
import importlib
import importlib.resources
import re
import sys
import traceback
import warnings
import zlib
from unittest import mock

import numpy as np
import torch
from executorch.exir import EdgeCompileConfig, ExecutorchBackendConfig, to_edge_transform_and_lower
from executorch.exir.passes import MemoryPlanningPass
from torch.utils._pytree import tree_leaves

from tests.aten.archive import KERNELS, Call, Case, families, read_archive, source_digests, write_archive


class _Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *arguments):
        return self.function(*arguments)


def _kernels(*listings):
    """The names in some of ExecuTorch's lists of kernels, as programs spell them."""
    folder = importlib.resources.files("executorch") / "kernels"
    text = "\n".join((folder / f"{listing}.yaml").read_text() for listing in listings)
    found = re.findall(r"^- (?:op|func): (?:(\w+)::)?(\w+)\.?(\w*)", text, re.MULTILINE)
    return [(space or "aten", name, overload) for space, name, overload in found]


def write_kernel_names():
    listings = "portable/functions", "portable/custom_ops", "portable/et_copy_ops", "quantized/quantized"
    KERNELS.write_text("".join(sorted("{}::{}.{}\n".format(*each) for each in _kernels(*listings))))


@functools.cache
def _portable_operators():
    """The functional operators whose `out` forms have a portable kernel."""
    operators = []
    for space, name, overload in _kernels("portable/functions"):
        if space != "aten" or not overload:
            continue
        packet = getattr(torch.ops.aten, name)
        wanted = _parameters(getattr(packet, overload))
        forms = (getattr(packet, each) for each in packet.overloads())
        operators += [form for form in forms if not form._schema.is_mutable and _parameters(form) == wanted]
    return operators


def _parameters(operator):
    """Without those that only say where the results go."""
    placement = ("dtype", "layout", "device", "pin_memory")
    return [
        (x.name, str(x.type)) for x in operator._schema.arguments if not x.is_out and x.name not in placement
    ]


def _export_method(module, method, example, options):
    with mock.patch.object(module, "forward", getattr(module, method)):
        return torch.export.export(module, copy.deepcopy(example), **options)


def _serialise(programs, definition):
    lowering, kept = {}, list(definition.keep)
    if definition.delegate:
        from executorch.backends.arm.vgf import VgfCompileSpec, VgfPartitioner  # slow to import

        lowering["partitioner"] = [VgfPartitioner(VgfCompileSpec())]
    elif not definition.decompose:
        kept += _portable_operators()
    lowering["compile_config"] = EdgeCompileConfig(
        _check_ir_validity=False, preserve_ops=kept, **definition.edge_options
    )
    backend = {}
    if len(programs) > 1:
        planner = MemoryPlanningPass(share_mutable_buffers=True)
        backend = {"memory_planning_pass": planner, "emit_mutable_buffer_names": True}
    edge = to_edge_transform_and_lower(programs, **lowering | definition.lowering_options)
    return edge.to_executorch(ExecutorchBackendConfig(**backend | definition.backend_options)).buffer


def _arrays(values):
    def array(tensor):
        data = tensor.detach().clone(memory_format=torch.contiguous_format).reshape(-1).view(torch.uint8)
        return data.numpy().view(np.dtype(str(tensor.dtype).removeprefix("torch."))).reshape(tensor.shape)

    leaves = (value for value in tree_leaves(values) if value is not None)
    return tuple(array(value) if torch.is_tensor(value) else np.asarray(value) for value in leaves)


def export_case(name, definition, source_digest):
    torch.manual_seed(zlib.crc32(name.encode()))
    subject = definition.subject
    module = (subject() if isinstance(subject, type) else _Function(subject)).eval()
    drawn = [(call, tuple(x() if callable(x) else x for x in call.arguments)) for call in definition.calls]
    examples = {}
    for call, arguments in drawn:
        examples.setdefault(call.method, arguments)
    if definition.prepare:
        module = definition.prepare(module, examples["forward"])
    programs = {
        method: _export_method(module, method, example, definition.export_options)
        for method, example in examples.items()
    }
    program = _serialise(copy.copy(programs), definition)

    calls, initial = [], copy.deepcopy(dict(module.named_buffers()))
    has_state = False
    for call, arguments in drawn:
        has_results = not (call.fails or definition.refused)
        results = getattr(module, call.method)(*copy.deepcopy(arguments)) if has_results else ()
        calls.append(Call(call.method, _arrays(arguments), _arrays(results), call.fails))
        has_state |= any(not torch.equal(x, initial[key]) for key, x in module.named_buffers())
    return Case(program, tuple(calls), has_state, definition.tolerance, definition.refused, source_digest)


def export_family(family, everything):
    """Returns whether all went well. A case that fails is left out, so the others need not be repeated."""
    source, digests = importlib.import_module(f"tests.aten.cases.{family}"), source_digests(family)
    earlier, cases = {} if everything else read_archive(family), {}
    for name, digest in digests.items():
        if name in earlier and earlier[name].source_digest == digest:
            cases[name] = earlier[name]
            continue
        print(f"exporting {family}/{name}", flush=True)
        try:
            cases[name] = export_case(name, getattr(source, name), digest)
        except Exception:
            traceback.print_exc(limit=-4)
    write_archive(family, cases)
    for name in digests.keys() - cases.keys():
        print(f"FAILED {family}/{name}")
    return len(cases) == len(digests)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="+", choices=families(), metavar="FAMILY")
    parser.add_argument("--all", action="store_true", help="also export the cases that have not changed")
    options = parser.parse_args()
    warnings.simplefilter("ignore", FutureWarning)  # PyTorch's, about its own code
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)  # the order of sums must not depend on the machine
    write_kernel_names()
    succeeded = [export_family(family, options.all) for family in options.families]
    return 0 if all(succeeded) else 1


if __name__ == "__main__":
    sys.exit(main())
