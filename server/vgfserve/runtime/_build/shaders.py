"""The workload's own compute shaders, on either back end.

A driver may crash on a pipeline that breaks Vulkan's rules, so what the shader asks for is checked first.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from vgfserve.gpu.commands import Launch
from vgfserve.gpu.device import Device
from vgfserve.gpu.features import missing_feature
from vgfserve.gpu.pipelines import (
    Shader,
    Slot,
    create_compute_pipeline,
    create_descriptor_sets,
    create_layout,
)
from vgfserve.runtime._build.options import RobustAccess, Robustness
from vgfserve.runtime._build.plan import Step
from vgfserve.runtime._build.stages import BuildContext, ExecutionMemory, Shapes, check_slots, slots_of
from vgfserve.runtime._errors import InvalidWorkloadError, UnsupportedError
from vgfserve.runtime._workload.executables import Executable
from vgfserve.runtime._workload.resources import Access, Resource, ResourceKind, buffer_size
from vgfserve.spirv.reflection import ShaderInterface, reflect
from vgfserve.spirv.tensors import TensorLayout, rewrite_tensors
from vgfserve.vgf import DescriptorType


class ShaderStage:
    def __init__(
        self,
        device: Device,
        executable: Executable,
        spirv: bytes,
        shapes: Shapes,
        *,
        native_tensors: bool,
    ) -> None:
        self.executable = executable
        entry_point = executable.module.entry_point
        interface = reflect(spirv, entry_point)
        self._slots = _used_slots(executable, interface, native_tensors)
        self.reads: Sequence[Resource] = list(self._slots.values())
        self.writes: Sequence[Resource] = _written(executable, interface)
        self.scratch_sizes: Sequence[int] = ()
        self.steps: Sequence[Step] = [
            Step(
                executable.index,
                executable.name,
                "shader",
                executable.module.name,
                (),
                executable.dispatch,
                False,
            )
        ]
        if interface.uses_tensors and not native_tensors:
            layouts = {
                slot: TensorLayout(shapes[resource] or (1,), resource.dtype, resource.strides)
                for slot, resource in self._slots.items()
                if resource.kind is ResourceKind.TENSOR
            }
            spirv = rewrite_tensors(spirv, entry_point, layouts)
            interface = reflect(spirv, entry_point)
        self._spirv = spirv
        self._slots = {
            (each.set, each.binding): self._slots[each.set, each.binding] for each in interface.bindings
        }
        self._types = {
            slot: int(_bound_as(resource, native_tensors)) for slot, resource in self._slots.items()
        }
        _check_device(device, executable, interface, spirv)
        _check_bindings(device, executable, self._slots, self._types, shapes)

    def build(self, context: BuildContext) -> None:
        scope, executable = context.scope, self.executable
        robustness = context.options.robustness
        if "pipelineRobustness" in scope.device.features:
            robustness = robustness or Robustness(RobustAccess.ROBUST)
        shader = Shader(
            self._spirv,
            executable.module.entry_point,
            robustness=(int(robustness.buffers), int(robustness.images)) if robustness else None,
        )
        layout = create_layout(scope, self._types, range(executable.push_constant_size))
        self._pipeline = create_compute_pipeline(scope, layout, shader, context.cache)

    def launches(self, memory: ExecutionMemory) -> list[Launch]:
        contents = {slot: memory.places[resource] for slot, resource in self._slots.items()}
        [sets] = create_descriptor_sets(memory.scope, [(self._pipeline.layout, contents)])
        return [Launch(self._pipeline, sets, self.executable.dispatch)]


def _bound_as(resource: Resource, native_tensors: bool) -> DescriptorType:
    is_buffer = resource.kind is ResourceKind.TENSOR and not native_tensors
    return DescriptorType.STORAGE_BUFFER if is_buffer else resource.descriptor_type


def _used_slots(
    executable: Executable, interface: ShaderInterface, native_tensors: bool
) -> dict[Slot, Resource]:
    declared = slots_of(executable)
    used = {}
    for binding in interface.bindings:
        slot, wanted = (binding.set, binding.binding), binding.descriptor_type
        usage = f"{executable} uses set {binding.set}, binding {binding.binding}"
        if slot not in declared:
            raise InvalidWorkloadError(f"{usage}, where the workload has no resource")
        if binding.count != 1:
            raise InvalidWorkloadError(f"{usage} as an array, but the workload has one resource there")
        resource = used[slot] = declared[slot]
        # Arm's converter declares tensors for shaders that read buffers; here a tensor is one.
        offered = {resource.descriptor_type, _bound_as(resource, native_tensors)}
        if DescriptorType.COMBINED_IMAGE_SAMPLER in offered:  # HLSL can only declare its two halves
            offered |= {DescriptorType.SAMPLED_IMAGE, DescriptorType.SAMPLER}
        if wanted not in offered:
            raise InvalidWorkloadError(
                f"{usage} as a {wanted.name}, but {resource.name} is a {resource.descriptor_type.name}"
            )
        image = "2D integer" if resource.format_name.endswith("INT") else "2D float"
        if binding.image not in (None, image):
            raise InvalidWorkloadError(
                f"{usage} as a {binding.image} image, but {resource.name} is a {image} one, "
                f"of {resource.format_name}"
            )
    _check_bindings_given(executable, interface)
    if interface.push_constant_size > executable.push_constant_size:
        raise InvalidWorkloadError(
            f"{executable} reads {interface.push_constant_size} bytes of push constants, "
            f"but the workload declares {executable.push_constant_size}"
        )
    return used


def _check_bindings_given(executable: Executable, interface: ShaderInterface) -> None:
    """glslang puts HLSL resources with no binding all at 0, and so t0 and u0, without a word."""
    uses = Counter(
        (each.set, each.binding)
        for each in interface.bindings
        if each.descriptor_type is not DescriptorType.SAMPLER
    )
    shared = [slot for slot, count in uses.items() if count > 1]
    for output in executable.bindings:
        if shared and output.access is Access.WRITE and (output.set, output.binding) not in uses:
            raise InvalidWorkloadError(
                f"{executable} has several resources at set {shared[0][0]}, binding {shared[0][1]}, and none "
                f"for {output.resource.name} at set {output.set}, binding {output.binding}; "
                "give each its own, in HLSL with [[vk::binding(binding, set)]]"
            )


def _written(executable: Executable, interface: ShaderInterface) -> list[Resource]:
    """Shaders often leave `readonly` out, so between aliases the workload says which one is written."""
    slots = {(each.set, each.binding) for each in interface.bindings if each.writes}
    writable = [each for each in executable.bindings if (each.set, each.binding) in slots]
    groups = {each.resource.alias_group for each in writable if each.access is not Access.READ} - {None}
    return [
        each.resource
        for each in writable
        if each.access is not Access.READ or each.resource.alias_group not in groups
    ]


def _check_device(device: Device, executable: Executable, interface: ShaderInterface, spirv: bytes) -> None:
    limits = device.physical.limits
    grid, largest = list(executable.dispatch), list(limits.maxComputeWorkGroupCount)
    if min(grid) < 1:
        raise InvalidWorkloadError(
            f"{executable} has the dispatch shape {grid}; each number must be at least 1"
        )
    if any(count > limit for count, limit in zip(grid, largest, strict=True)):
        raise UnsupportedError(f"{executable} dispatches {grid} workgroups; the device's limit is {largest}")
    size, widest = list(interface.local_size), list(limits.maxComputeWorkGroupSize)
    too_wide = any(not 0 < count <= limit for count, limit in zip(size, widest, strict=False))
    if too_wide or math.prod(size) > limits.maxComputeWorkGroupInvocations:
        raise UnsupportedError(
            f"{executable} has workgroups of {size}; the device's limits are {widest}, "
            f"and {limits.maxComputeWorkGroupInvocations} invocations in all"
        )
    if interface.shared_bytes > limits.maxComputeSharedMemorySize:
        raise UnsupportedError(
            f"{executable} has {interface.shared_bytes} bytes of shared memory; "
            f"the device's limit is {limits.maxComputeSharedMemorySize}"
        )
    if executable.push_constant_size > limits.maxPushConstantsSize:
        raise UnsupportedError(
            f"{executable} has {executable.push_constant_size} bytes of push constants; "
            f"the device's limit is {limits.maxPushConstantsSize}"
        )
    newest = (1, 6) if device.physical.version >= (1, 3) else (1, 5)
    if (spirv[6], spirv[5]) > newest:
        raise UnsupportedError(
            f"{executable} is SPIR-V {spirv[6]}.{spirv[5]}; the device takes up to 1.{newest[1]}"
        )
    for capability in sorted(interface.capabilities):
        if missing := missing_feature(capability, device.features):
            raise UnsupportedError(f"{executable} needs {missing}, which this context does not have")


def _check_bindings(
    device: Device,
    executable: Executable,
    slots: Mapping[Slot, Resource],
    types: Mapping[Slot, int],
    shapes: Shapes,
) -> None:
    check_slots(device, executable)
    limits = device.physical.limits
    allowed: dict[int, int] = {
        DescriptorType.STORAGE_BUFFER: limits.maxPerStageDescriptorStorageBuffers,
        DescriptorType.STORAGE_IMAGE: limits.maxPerStageDescriptorStorageImages,
        DescriptorType.SAMPLED_IMAGE: limits.maxPerStageDescriptorSampledImages,
        DescriptorType.COMBINED_IMAGE_SAMPLER: limits.maxPerStageDescriptorSamplers,
    }
    for kind, count in Counter(types.values()).items():
        if count > allowed.get(kind, math.inf):
            name = DescriptorType(kind).name
            raise UnsupportedError(
                f"{executable} uses {count} of {name}; the device's limit is {allowed[kind]}"
            )
    for slot, resource in slots.items():
        size = buffer_size(resource, shapes[resource])
        if types[slot] == DescriptorType.STORAGE_BUFFER and size > limits.maxStorageBufferRange:
            raise UnsupportedError(
                f"{executable} binds {resource.name}, which is {size} bytes; "
                f"the device's limit on one binding is {limits.maxStorageBufferRange}"
            )
