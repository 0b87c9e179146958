"""Connecting graphs to their resources, and working out every shape from those of the inputs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from vgfserve.compiler import GraphModule, Port
from vgfserve.runtime._build.stages import Shapes, slots_of
from vgfserve.runtime._errors import (
    InvalidInputError,
    InvalidWorkloadError,
    UnsupportedError,
    integers,
    translating,
)
from vgfserve.runtime._workload.executables import Executable, LoweredModule
from vgfserve.runtime._workload.model import Method, Signature
from vgfserve.runtime._workload.resources import (
    Resource,
    ResourceKind,
    Shape,
    overlaps_itself,
)
from vgfserve.runtime._workload.workload import check_names
from vgfserve.signatures import describe, fits

InputShapes = Mapping[str, Sequence[int]] | None


@dataclass(frozen=True)
class Graph:
    """A graph module, and the resource at each of its ports."""

    executable: Executable
    module: GraphModule
    reads: tuple[Resource, ...]
    writes: tuple[Resource, ...]

    @classmethod
    def connect(cls, executable: Executable, module: GraphModule) -> "Graph":
        inputs, outputs = _resources_at(executable, module.inputs), _resources_at(executable, module.outputs)
        if len({*inputs, *outputs}) < len(set(inputs)) + len(outputs):
            raise InvalidWorkloadError(
                f"{executable} writes a resource that it also reads, or writes one twice"
            )
        return cls(executable, module, inputs, outputs)

    @property
    def is_lowered(self) -> bool:
        """If so, its ports have fixed shapes, which hold the same elements as its resources'."""
        return isinstance(self.executable.module, LoweredModule)

    def input_shapes(self, shapes: Shapes) -> list[Shape]:
        if self.is_lowered:
            return [port.shape for port in self.module.inputs]
        return [shapes[resource] or (1,) for resource in self.reads]


def input_shapes_of(method: Signature, given: InputShapes) -> tuple[Shape, ...]:
    """The shape of each input. Only dynamic ones need be given."""
    given = given or {}
    check_names(given, method.arguments, "input", complete=False)
    shapes = tuple(
        integers(given.get(resource.name, resource.shape), "a shape") for resource in method.arguments
    )
    for resource, shape in zip(method.arguments, shapes, strict=True):
        if -1 in shape:
            raise InvalidInputError(
                f"input {resource.name!r} is {list(resource.shape)}, so give its actual shape"
            )
        _check_fit(resource, shape, InvalidInputError)
    return shapes


def infer_shapes(method: Method, graphs: Iterable[Graph], input_shapes: Sequence[Shape]) -> Shapes:
    known = _KnownShapes(method, input_shapes)
    for graph in graphs:
        try:
            known.follow(graph)
        except InvalidWorkloadError as error:
            if not method.dynamic:
                raise
            raise InvalidInputError(f"the input shapes do not fit the model: {error}") from error
    return {resource: known.shape_of(resource) for resource in method.storage_of}


def smallest_shapes(method: Method, graphs: Iterable[Graph]) -> Shapes:
    """A lower bound on every shape, whatever the inputs. Refuses a method that no input shapes could fit."""
    known = _KnownShapes(method, [resource.shape for resource in method.arguments])
    for graph in graphs:
        if not graph.is_lowered:
            _check_ports(graph)
        known.follow(graph)
    return {each: tuple(max(size, 1) for size in known.shape_of(each)) for each in method.storage_of}


class _KnownShapes:
    """Follows shapes from the arguments through the graphs. What depends on a -1 stays as declared."""

    def __init__(self, method: Method, input_shapes: Sequence[Shape]) -> None:
        self._method = method
        self._shapes = {each: each.shape for each in method.storage_of if -1 not in each.shape}
        self._shapes.update(zip(method.arguments, input_shapes, strict=True))

    def shape_of(self, resource: Resource) -> Shape:
        # The converter makes an output that is just an input an alias of it.
        original = self._method.synonyms.get(resource, resource)
        for twin in (resource, original, *self._method.storage_of[resource].members):
            if twin in self._shapes and (twin.dtype, twin.shape) == (resource.dtype, resource.shape):
                return self._shapes[twin]
        raise UnsupportedError(
            f"{resource.name} is {list(resource.shape)}, and no graph determines its shape"
        )

    def follow(self, graph: Graph) -> None:
        if graph.is_lowered:
            return
        given = [self.shape_of(resource) or (1,) for resource in graph.reads]
        with translating(str(graph.executable)):
            if any(-1 in shape for shape in given):
                graph.module.check(given)
                self._shapes.update((resource, resource.shape) for resource in graph.writes)
                return
            results = graph.module.output_shapes(given)
        for resource, result in zip(graph.writes, results, strict=True):
            self._shapes[resource] = () if result == (1,) and not resource.shape else tuple(result)
            _check_fit(resource, self._shapes[resource], InvalidWorkloadError)


def _check_ports(graph: Graph) -> None:
    """Some shape must fit both a port's declaration and its resource's."""
    ports = (*graph.module.inputs, *graph.module.outputs)
    for port, resource in zip(ports, (*graph.reads, *graph.writes), strict=True):
        declared = resource.shape or (1,)
        if len(declared) != len(port.shape) or any(
            -1 not in sizes and sizes[0] != sizes[1] for sizes in zip(declared, port.shape, strict=True)
        ):
            raise _mismatch(graph.executable, port, resource)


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
            raise _mismatch(executable, port, resource)
    return tuple(slots[port.set, port.binding] for port in ports)


def _mismatch(executable: Executable, port: Port, resource: Resource) -> InvalidWorkloadError:
    return InvalidWorkloadError(
        f"{executable} has a tensor of {describe(port.dtype, port.shape)} "
        f"at set {port.set}, binding {port.binding}, "
        f"but {resource.name} is a {resource.kind} of {describe(resource.dtype, resource.shape)}"
    )
