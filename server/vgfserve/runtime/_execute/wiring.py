"""The memory of one execution, and the commands that run a variant on it.

Each storage has a *hub*: its bytes, in a buffer. Buffers and linear tensors lie directly on the hub. Images,
optimal tensors and the caller's objects *mirror* it, and are copied when another member has newer contents.
So aliases work on any driver, whatever its memory layouts. A lone resource that the caller binds has no hub.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from vgfserve.gpu.api import vk
from vgfserve.gpu.commands import Launch, Recorder
from vgfserve.gpu.device import Device, Scope
from vgfserve.gpu.images import Image
from vgfserve.gpu.memory import Need, Span, allocate_spans
from vgfserve.gpu.pipelines import Bindable
from vgfserve.gpu.tensors import Tensor
from vgfserve.runtime._build.choices import Tilings, tensor_tiling_of
from vgfserve.runtime._build.stages import ExecutionMemory, StepAccess
from vgfserve.runtime._build.variants import Variant
from vgfserve.runtime._context.places import (
    Mirror,
    check_image,
    check_sampler,
    create_place,
    lay_over,
    linear_tensor,
    mirror_of,
    row_texels,
    with_sampler,
)
from vgfserve.runtime._errors import UnsupportedError
from vgfserve.runtime._workload.executables import Executable, ExecutableKind
from vgfserve.runtime._workload.model import Method, Storage
from vgfserve.runtime._workload.resources import Resource, ResourceKind, Tiling, buffer_size

Hook = Callable[[Executable], object]
Launches = Sequence[Sequence[Launch]]  # of each stage


class Wiring:
    """`bound` has the caller's object for every public resource. If it is empty, the hubs stand in."""

    def __init__(
        self, scope: Scope, variant: Variant, tilings: Tilings, bound: Mapping[Resource, Bindable]
    ) -> None:
        self.variant = variant
        self._scope = scope
        self._bound = bound
        self._own_images: list[Image] = []
        self._mirrors: dict[Resource, Mirror] = {}
        self.hubs, laid_over = self._create_hubs()
        apart = _outputs_over_inputs(variant.method, variant.stages)
        places = {
            member: self._place(member, storage, tilings, laid_over.get(member), member in apart)
            for storage in variant.method.storages
            for member in storage.members
        }
        for step, first, second in _aliased_writes(variant.method, variant.stages):
            if places[first] != places[second] and {first, second} & self._mirrors.keys():
                raise _two_writers(step, first, second)
        # Scratch has buffers of its own, out of reach of a shader's robust but stray accesses.
        self._memory = ExecutionMemory(
            scope, places, allocate_spans(scope, [Need(size) for size in variant.scratch_sizes])
        )
        self._launches = [] if variant.method.uses_state else self._launches_on(self._memory)

    def launches_with_state(self, scope: Scope, state: Sequence[Span], slots: Span) -> Launches:
        """For `record`, if the method uses state. Their descriptors belong to `scope`."""
        return self._launches_on(replace(self._memory, scope=scope, state=state, slots=[slots]))

    def statistics(self) -> dict[int, tuple[bytes, ...]]:
        statistics = self._memory.statistics
        return {index: tuple(each.mapped.tobytes() for each in held) for index, held in statistics.items()}

    def size_of(self, resource: Resource) -> int:
        return buffer_size(resource, self.variant.shapes[resource], self.variant.plan.batch)

    def bytes_of(self, resource: Resource) -> Span:
        """The part of its hub that a resource covers."""
        return self.hubs[self.variant.method.storage_of[resource]].part(0, self.size_of(resource))

    def record(
        self,
        recorder: Recorder,
        push_constants: Mapping[int, bytes],
        *,
        launches: Launches | None = None,
        before: Hook | None = None,
        after: Hook | None = None,
        after_step: Callable[[], None] | None = None,
    ) -> None:
        method = self.variant.method
        tracker = _Tracker(recorder, method.storage_of, self._mirrors)
        for image in self._own_images:
            recorder.make_general(image, vk.VK_IMAGE_LAYOUT_UNDEFINED)
        for storage, constant in self.variant.constants.items():
            recorder.finish_earlier()
            recorder.copy(constant, self.hubs[storage])  # afresh each run, since a shader could write to it
        tracker.filled.update(self.variant.constants if self._bound else self.hubs)
        if self._bound:
            tracker.note_written(method.arguments)
        for stage, own in zip(self.variant.stages, launches or self._launches, strict=True):
            tracker.refresh((*stage.reads, *stage.writes))
            recorder.finish_earlier()
            if before:
                before(stage.executable)
            for launch in own:
                recorder.launch(launch, push_constants.get(stage.executable.index, b""))
                if after_step:
                    after_step()
            if after:
                after(stage.executable)
            tracker.note_written(stage.writes)
        (tracker.refresh if self._bound else tracker.flush)(method.results)

    def _launches_on(self, memory: ExecutionMemory) -> Launches:
        return [stage.launches(memory) for stage in self.variant.stages]

    def _create_hubs(self) -> tuple[dict[Storage, Span], dict[Resource, Tensor]]:
        variant = self.variant
        needs = {}
        tensors = {}
        for storage, size in variant.storage_sizes.items():
            if len(storage.members) == 1 and storage.members[0] in self._bound:
                continue
            needs[storage] = Need(size)
            for member in storage.members:
                if member.kind is ResourceKind.TENSOR and variant.native_tensors:
                    tensors[member] = linear_tensor(self._scope, member, variant.shapes[member])
                    needs[storage] |= tensors[member].need
                elif texels := row_texels(member, *storage.members):
                    height, _, channels = member.shape[-3:]
                    needs[storage] |= Need(height * texels * channels * member.dtype.itemsize)
        hubs = dict(zip(needs, allocate_spans(self._scope, list(needs.values())), strict=True))
        storage_of = variant.method.storage_of
        return hubs, {
            member: lay_over(tensor, hubs[storage_of[member]]) for member, tensor in tensors.items()
        }

    def _place(
        self, resource: Resource, storage: Storage, tilings: Tilings, laid_over: Tensor | None, apart: bool
    ) -> Bindable:
        place = self._bound.get(resource)
        if place is None:
            is_image = resource.kind is ResourceKind.IMAGE
            tiling = Tiling.OPTIMAL if is_image else tensor_tiling_of(storage, tilings)
            if not (apart or is_image or (laid_over and tiling is Tiling.OPTIMAL)):
                return laid_over or self.bytes_of(resource)
            shape = self.variant.shapes[resource]
            place, _ = create_place(
                self._scope, resource, shape, tiling, native_tensors=self.variant.native_tensors
            )
            if isinstance(place, Image):
                self._own_images.append(place)
        if hub := self.hubs.get(storage):
            self._mirrors[resource] = mirror_of(place, hub, laid_over, row_texels(resource, *storage.members))
        return with_sampler(self._scope, resource, place) if isinstance(place, Image) else place


def check_stageable(device: Device, method: Method, steps: Sequence[StepAccess]) -> None:
    """Raise what wiring a staged execution would raise, without the shapes and the memory that it needs."""
    images = [resource for resource in method.storage_of if resource.kind is ResourceKind.IMAGE]
    for image in images:
        row_texels(image, *method.storage_of[image].members)
        check_image(device, image, Tiling.OPTIMAL)
        check_sampler(device, image)
    mirrors = {*images, *_outputs_over_inputs(method, steps)}
    for step, first, second in _aliased_writes(method, steps):
        if {first, second} & mirrors:
            raise _two_writers(step, first, second)
    input_storages(method)


def input_storages(method: Method) -> dict[Storage, Resource]:
    """The input that fills each hub, where the hubs stand in for the caller's objects."""
    inputs = {method.storage_of[resource]: resource for resource in method.arguments}
    if len(inputs) < len(method.arguments):
        raise UnsupportedError("two inputs share their storage, so they cannot take different arrays")
    return inputs


def _outputs_over_inputs(method: Method, steps: Sequence[StepAccess]) -> set[Resource]:
    """A graph's kernels write while others still read, so it cannot work in place."""
    return {
        output
        for step in steps
        if step.executable.kind is ExecutableKind.GRAPH
        for output in step.writes
        if any(method.storage_of[resource] is method.storage_of[output] for resource in step.reads)
    }


def _aliased_writes(
    method: Method, steps: Sequence[StepAccess]
) -> Iterator[tuple[Executable, Resource, Resource]]:
    """Pairs of resources through which one step writes the same storage."""
    for step in steps:
        writers: dict[Storage, Resource] = {}
        for resource in step.writes:
            first = writers.setdefault(method.storage_of[resource], resource)
            if first is not resource:
                yield step.executable, first, resource


def _two_writers(step: Executable, first: Resource, second: Resource) -> UnsupportedError:
    """Copies cannot merge what one step writes to two objects."""
    return UnsupportedError(
        f"{step} writes both {first.name} and {second.name}, which are aliases "
        "kept in step by copies; write through only one of them"
    )


class _Tracker:
    """Knows, while commands are recorded, where each storage's newest contents are."""

    def __init__(
        self, recorder: Recorder, storage_of: Mapping[Resource, Storage], mirrors: Mapping[Resource, Mirror]
    ) -> None:
        self.filled: set[Storage] = set()
        self._recorder = recorder
        self._storage_of = storage_of
        self._mirrors = mirrors
        self._current: set[Resource] = set()
        self._ahead_of_hub: dict[Storage, Mirror] = {}

    def note_written(self, resources: Iterable[Resource]) -> None:
        for resource in resources:
            storage = self._storage_of[resource]
            self.filled.add(storage)
            self._current = self._current.difference(storage.members) | {resource}
            if resource in self._mirrors:
                self._ahead_of_hub[storage] = self._mirrors[resource]

    def flush(self, resources: Iterable[Resource]) -> None:
        """Bring the hubs of these resources up to date."""
        for resource in resources:
            if mirror := self._ahead_of_hub.pop(self._storage_of[resource], None):
                self._recorder.finish_earlier()
                mirror.store(self._recorder)

    def refresh(self, resources: Iterable[Resource]) -> None:
        """Bring these resources themselves up to date."""
        for resource in resources:
            if resource not in self._current:
                self.flush([resource])
                if resource in self._mirrors and self._storage_of[resource] in self.filled:
                    self._recorder.finish_earlier()
                    self._mirrors[resource].load(self._recorder)
                self._current.add(resource)
