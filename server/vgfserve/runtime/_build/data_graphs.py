"""Graphs on the data-graph back end, which hands them to the driver."""

from collections.abc import Sequence

from vgfserve.gpu.commands import Launch
from vgfserve.gpu.data_graph import (
    GraphConstant,
    create_binary_pipeline,
    create_graph_pipeline,
    create_graph_session,
)
from vgfserve.gpu.device import Device
from vgfserve.gpu.pipelines import Shader, create_descriptor_sets, create_layout
from vgfserve.gpu.tensors import TensorDescription
from vgfserve.runtime._build.choices import Choices, tensor_tiling_of
from vgfserve.runtime._build.options import BinaryStorage, DataGraphBinary
from vgfserve.runtime._build.plan import Step
from vgfserve.runtime._build.stages import BuildContext, ExecutionMemory, check_slots, slots_of
from vgfserve.runtime._context.places import tensor_description
from vgfserve.runtime._errors import InvalidWorkloadError
from vgfserve.runtime._workload.executables import Executable, spirv_of
from vgfserve.runtime._workload.model import Method
from vgfserve.runtime._workload.resources import TENSOR_DATA_GRAPH, Access, Resource, ResourceKind
from vgfserve.vgf import DescriptorType


class DataGraphStage:
    def __init__(self, device: Device, method: Method, executable: Executable, choices: Choices) -> None:
        check_slots(device, executable)
        self.executable = executable
        bindings = executable.bindings
        self.reads: Sequence[Resource] = [
            each.resource for each in bindings if each.access is not Access.WRITE
        ]
        self.writes: Sequence[Resource] = [
            each.resource for each in bindings if each.access is not Access.READ
        ]
        self.scratch_sizes: Sequence[int] = ()
        self.steps: Sequence[Step] = [
            Step(
                executable.index, executable.name, "data-graph", executable.module.name, (), (1, 1, 1), False
            )
        ]
        self._graph_constants = method.graph_constants[executable]
        self._slots = slots_of(executable)
        for resource in self._slots.values():
            if resource.kind is not ResourceKind.TENSOR:
                raise InvalidWorkloadError(f"{executable} binds {resource.name}, which is not a tensor")
        self._tensors = {
            slot: tensor_description(
                resource, resource.shape, tensor_tiling_of(method.storage_of[resource], choices.tilings)
            )
            for slot, resource in self._slots.items()
        }
        self._source = choices.binaries.get(executable) or choices.implementation(executable)

    def build(self, context: BuildContext) -> None:
        scope = context.scope
        self._statistics = context.options.neural_statistics
        layout = create_layout(scope, dict.fromkeys(self._slots, int(DescriptorType.TENSOR_ARM)))
        source, statistics = self._source, self._statistics is not None
        if isinstance(source, DataGraphBinary):
            borrowed = BinaryStorage(source.storage) is BinaryStorage.APPLICATION_BACKED
            self._pipeline = create_binary_pipeline(
                scope, layout, source.data, source.selector, borrowed=borrowed, statistics=statistics
            )
            return
        graph = Shader(spirv_of(self.executable, source), self.executable.module.entry_point)
        self._pipeline = create_graph_pipeline(
            scope, layout, graph, self._tensors, self._constants(), context.cache, statistics=statistics
        )

    def launches(self, memory: ExecutionMemory) -> list[Launch]:
        session, memories = create_graph_session(memory.scope, self._pipeline, self._statistics)
        if memories:
            memory.statistics[self.executable.index] = memories
        contents = {slot: memory.places[resource] for slot, resource in self._slots.items()}
        [sets] = create_descriptor_sets(memory.scope, [(self._pipeline.layout, contents)])
        return [Launch(self._pipeline, sets, (1, 1, 1), graph_session=session)]

    def _constants(self) -> list[GraphConstant]:
        return [
            GraphConstant(
                key,
                TensorDescription(
                    constant.format.value, constant.shape or (1,), None, TENSOR_DATA_GRAPH, True
                ),
                constant.data,
                constant.sparsity_dimension,
            )
            for key, constant in self._graph_constants.items()
        ]
