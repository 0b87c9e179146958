"""Runs the methods of a program that lower to one graph each."""

import math
from contextlib import contextmanager

import numpy as np

from vgfserve import compiler, pte
from vgfserve.compiler import Budget, Options, Space, compile_graph
from vgfserve.gpu.api import vk
from vgfserve.gpu.commands import Launch
from vgfserve.gpu.device import temporary
from vgfserve.gpu.memory import Need, allocate_spans
from vgfserve.gpu.pipelines import Shader, create_compute_pipeline, create_descriptor_sets, create_layout
from vgfserve.gpu.submission import run_once
from vgfserve.runtime._context.context import device_of


class RowError(Exception):
    """`messages` has one for each row, or None where the row's `results` are good."""

    def __init__(self, messages, results):
        super().__init__(next(filter(None, messages)))
        self.messages, self.results = messages, results


@contextmanager
def open_program(context, data):
    """Yields a function like `Session.call`, which keeps the program's state."""
    from vgfserve.compiler import aten

    program, opened = aten.import_program(pte.read_pte(data)), device_of(context)
    lowered = {name: method.lower(Budget()) for name, method in program.methods.items()}
    built = {}

    def buffer(size, contents=b""):
        [span] = allocate_spans(scope, [Need(max(size, 4))], host=True)
        span.mapped[:] = 0
        span.mapped[: len(contents)] = np.frombuffer(contents, np.uint8)
        return span

    def pipeline(kernel):
        types = {(0, i): vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER for i in range(kernel.binding_count)}
        shader = Shader(kernel.spirv, subgroup_size=kernel.subgroup_size)
        return create_compute_pipeline(scope, create_layout(scope, types), shader, None)

    def call(*arguments, method="forward"):
        declared, tensors, [step] = program.methods[method], lowered[method].tensors, lowered[method].steps
        rows = arguments[0].shape[: arguments[0].ndim - len(declared.arguments[0].shape)] if arguments else ()
        if (method, rows) not in built:
            options = Options(batch=math.prod(rows), verify=True)
            code = compile_graph(step.module, [x.shape for x in step.module.inputs], opened.target, options)
            built[method, rows] = code, list(map(pipeline, code.kernels))
        code, pipelines = built[method, rows]
        spaces = {
            Space.INPUT: list(map(buffer, code.input_sizes, (arguments[i].tobytes() for i in step.reads))),
            Space.OUTPUT: list(map(buffer, code.output_sizes)),
            Space.CONSTANT: [buffer(each.size, each.read()) for each in code.constants],
            Space.SCRATCH: list(map(buffer, code.scratch_sizes)),
            Space.STATE: state,
            Space.SLOTS: [buffer(4)],
        }
        wanted = [
            (
                pipelines[each.kernel].layout,
                {
                    (0, i): spaces[x.space][x.index].part(x.offset, x.size)
                    for i, x in enumerate(each.bindings)
                },
            )
            for each in code.dispatches
        ]
        sets = create_descriptor_sets(scope, wanted)

        def record(recorder):
            for each, bound in zip(code.dispatches, sets, strict=True):
                recorder.launch(Launch(pipelines[each.kernel], bound, each.grid, each.barrier))
            recorder.show_to_host()

        run_once(opened.device, record)
        outputs = [bytes(span.mapped) for span in spaces[Space.OUTPUT]]
        written = dict(zip(step.writes, outputs, strict=False))
        results = [
            np.frombuffer(written.get(i, b""), x.dtype, math.prod(rows + x.shape)).reshape(rows + x.shape)
            for i, x in enumerate(tensors[len(arguments) :][: len(declared.results)], len(arguments))
        ]
        if step.checks and (failed := np.frombuffer(outputs[-1], np.int32, math.prod(rows))).any():
            raise RowError([(None, *step.checks)[number] for number in failed], results)
        return results

    with temporary(opened.device) as scope:
        state = [
            buffer(
                compiler.slot_bytes(math.prod(x.shape) * x.dtype.itemsize),
                b"" if x.initial is None else x.initial.tobytes(),
            )
            for x in program.state
        ]
        yield call
