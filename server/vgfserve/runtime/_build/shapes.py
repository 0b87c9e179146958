"""Connecting graphs to their resources, and working out every shape from those of the inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from vgfserve.compiler import GraphModule, Port
from vgfserve.runtime._errors import (
    InvalidInputError,
    InvalidWorkloadError,
    UnsupportedError,
    integers,
    translating,
)
from vgfserve.runtime._workload.executables import Executable
from vgfserve.runtime._workload.resources import Resource, ResourceKind, Shape, describe, fits, overlaps_itself
from vgfserve.runtime._build.stages import Shapes, slots_of
from vgfserve.runtime._workload.structure import Structure
from vgfserve.runtime._workload.workload import check_names


@dataclass(frozen=True)
class Graph:
    """A graph module, and the resource at each of its ports."""

    executable: Executable
    module: GraphModule
    inputs: tuple[Resource, ...]
    outputs: tuple[Resource, ...]

    @classmethod
    def connect(cls, executable: Executable, module: GraphModule) -> "Graph":
        inputs, outputs = _resources_at(executable, module.inputs), _resources_at(executable, module.outputs)
        if len({*inputs, *outputs}) < len(set(inputs)) + len(outputs):
            raise InvalidWorkloadError(
                f"{executable} writes a resource that it also reads, or writes one twice"
            )
        return cls(executable, module, inputs, outputs)


def input_shapes_of(structure: Structure, given: Mapping[str, Sequence[int]] | None) -> tuple[Shape, ...]:
    """The shape of each input. Only dynamic ones need be given."""
    given = given or {}
    check_names(given, structure.inputs, "input", complete=False)
    shapes = tuple(
        integers(given.get(resource.name, resource.shape), "a shape") for resource in structure.inputs
    )
    for resource, shape in zip(structure.inputs, shapes, strict=True):
        if -1 in shape:
            raise InvalidInputError(
                f"input {resource.name!r} is {list(resource.shape)}, so give its actual shape"
            )
        _check_fit(resource, shape, InvalidInputError)
    return shapes


def infer_shapes(structure: Structure, graphs: Sequence[Graph], input_shapes: Sequence[Shape]) -> Shapes:
    known = {resource._entry: resource.shape for resource in structure.storage_of if -1 not in resource.shape}
    dynamic = any(-1 in resource.shape for resource in structure.inputs)
    known |= {resource._entry: shape for resource, shape in zip(structure.inputs, input_shapes, strict=True)}

    def shape_of(resource: Resource) -> Shape:
        # The converter makes an output that is just an input an alias of it.
        for twin in (resource, *structure.storage_of[resource].members):
            if twin._entry in known and (twin.dtype, twin.shape) == (resource.dtype, resource.shape):
                return known[twin._entry]
        raise UnsupportedError(
            f"{resource.name} is {list(resource.shape)}, and no graph determines its shape"
        )

    for graph in graphs:
        try:
            with translating(str(graph.executable)):
                results = graph.module.output_shapes(
                    [shape_of(resource) or (1,) for resource in graph.inputs]
                )
            for resource, result in zip(graph.outputs, results, strict=True):
                known[resource._entry] = () if result == (1,) and not resource.shape else tuple(result)
                _check_fit(resource, known[resource._entry], InvalidWorkloadError)
        except InvalidWorkloadError as error:
            if not dynamic:
                raise
            raise InvalidInputError(f"the input shapes do not fit the model: {error}") from error
    return {resource: shape_of(resource) for resource in structure.storage_of}


def _check_fit(resource: Resource, shape: Shape, error: type[Exception]) -> None:
    if not fits(shape, resource.shape) or overlaps_itself(resource, shape):
        strides = f" with strides {list(resource.strides)}" if resource.strides else ""
        raise error(
            f"the shape {list(shape)} does not fit {resource.name!r}, "
            f"which is {list(resource.shape)}{strides}"
        )


def _resources_at(executable: Executable, ports: Sequence[Port]) -> tuple[Resource, ...]:
    slots = slots_of(executable)
    for port in ports:
        where = f"set {port.set}, binding {port.binding}"
        resource = slots.get((port.set, port.binding))
        if resource is None:
            raise InvalidWorkloadError(f"{executable} uses {where}, where the workload has no resource")
        signless = resource.dtype.kind in "iu" and port.dtype.kind in "iu"
        same_type = (
            resource.dtype.itemsize == port.dtype.itemsize if signless else resource.dtype == port.dtype
        )
        if resource.kind is ResourceKind.IMAGE or not same_type:
            raise InvalidWorkloadError(
                f"{executable} has a tensor of {describe(port.dtype, port.shape)} at {where}, "
                f"but {resource.name} "
                f"is a {resource.kind} of {describe(resource.dtype, resource.shape)}"
            )
    return tuple(slots[port.set, port.binding] for port in ports)
