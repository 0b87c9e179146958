"""Reading each step's code, which does not depend on shapes and so is done once."""

import threading

from vgfserve.compiler import Budget, read_graph
from vgfserve.runtime._build.choices import Choices
from vgfserve.runtime._build.shapes import Graph
from vgfserve.runtime._errors import translating
from vgfserve.runtime._workload.executables import Executable, LoweredModule, ModuleImplementation, spirv_of
from vgfserve.runtime._workload.model import Method


class CodeReader:
    """Keeps each step's last reading, beside its source: after a failed build, another may be bound."""

    def __init__(self) -> None:
        self._graphs: dict[Executable, tuple[ModuleImplementation, Graph]] = {}
        self._shaders: dict[Executable, tuple[ModuleImplementation, bytes]] = {}
        # Other threads infer shapes during a build. A second reading would forget the weights' digests.
        self._graph_lock = threading.Lock()

    def graph(self, method: Method, step: Executable, choices: Choices, budget: Budget) -> Graph:
        if isinstance(step.module, LoweredModule):
            return Graph.connect(step, step.module.graph)
        source = choices.implementation(step)
        with self._graph_lock:
            known = self._graphs.get(step)
            if known is None or known[0] is not source:
                known = self._graphs[step] = source, _read(method, step, source, budget)
        return known[1]

    def shader(self, step: Executable, choices: Choices) -> bytes:
        """Its SPIR-V, compiled if it is source."""
        source = choices.implementation(step)
        known = self._shaders.get(step)
        if known is None or known[0] is not source:
            known = self._shaders[step] = source, spirv_of(step, source)
        return known[1]


def _read(method: Method, step: Executable, source: ModuleImplementation, budget: Budget) -> Graph:
    constants = method.graph_constants[step]
    data = {key: constant.data for key, constant in constants.items()}
    shapes = {key: constant.shape for key, constant in constants.items()}
    with translating(str(step)):
        module = read_graph(spirv_of(step, source), step.module.entry_point, data, budget, shapes)
    return Graph.connect(step, module)
