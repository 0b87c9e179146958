"""Assembles a VGF step by step."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypedDict, Unpack

import numpy as np
import numpy.typing as npt

from vgfserve.vgf._errors import VgfFormatError
from vgfserve.vgf._formats import Format
from vgfserve.vgf._tables import (
    BindingSlot,
    Category,
    Constant,
    ConstantBinding,
    DescriptorSet,
    DescriptorType,
    Endpoint,
    Language,
    Module,
    ModuleKind,
    PushConstantRange,
    Resource,
    SamplerConfig,
    Segment,
    VgfFile,
)
from vgfserve.vgf._validation import validate
from vgfserve.vgf._writer import write_vgf

_SPIRV_MAGIC = (0x07230203).to_bytes(4, "little")

# Resources in binding order, or by (set, binding).
Bindings = Sequence[int] | Mapping[tuple[int, int], int]


class ResourceOptions(TypedDict, total=False):
    descriptor_type: DescriptorType
    strides: Sequence[int]
    sampler: SamplerConfig
    alias_group: int


class VgfBuilder:
    """Declare resources, then add the shaders and graphs in the order in which they run.

        builder = VgfBuilder()
        x = builder.input("x", np.float32, [256])
        y = builder.output("y", np.float32, [256])
        builder.shader("double", glsl, inputs=[x], outputs=[y], dispatch=[4])
        Path("double.vgf").write_bytes(builder.to_bytes())

    A resource's element is a NumPy type or a Format. It is a storage buffer unless `descriptor_type` says
    otherwise; graphs need tensors. Each method that declares one returns its index.
    """

    def __init__(self) -> None:
        self._modules: list[Module] = []
        self._resources: list[Resource] = []
        self._constants: list[Constant] = []
        self._segments: list[Segment] = []
        self._inputs: list[Endpoint] = []
        self._outputs: list[Endpoint] = []

    def input(
        self,
        name: str,
        element: Format | npt.DTypeLike,
        shape: Sequence[int],
        **options: Unpack[ResourceOptions],
    ) -> int:
        return self._endpoint(self._inputs, name, self._resource(Category.INPUT, element, shape, options))

    def output(
        self,
        name: str,
        element: Format | npt.DTypeLike,
        shape: Sequence[int],
        **options: Unpack[ResourceOptions],
    ) -> int:
        return self._endpoint(self._outputs, name, self._resource(Category.OUTPUT, element, shape, options))

    def intermediate(
        self, element: Format | npt.DTypeLike, shape: Sequence[int], **options: Unpack[ResourceOptions]
    ) -> int:
        return self._resource(Category.INTERMEDIATE, element, shape, options)

    def constant(self, values: npt.ArrayLike, *, descriptor_type: DescriptorType | None = None) -> int:
        """Data that the file carries. A constant that a shader binds needs a `descriptor_type`."""
        array = np.asarray(values)
        element = Format.from_dtype(array.dtype)
        data = memoryview(array.astype(element.dtype, copy=False).tobytes())
        self._constants.append(Constant(len(self._resources), data))
        self._resources.append(Resource(Category.CONSTANT, descriptor_type, element, array.shape))
        return len(self._resources) - 1

    def shader(
        self,
        name: str,
        code: str | bytes | None,
        *,
        inputs: Bindings,
        outputs: Bindings,
        dispatch: Sequence[int],
        language: Language | None = None,
        entry_point: str = "main",
        push_constants: int | Sequence[PushConstantRange] = (),
    ) -> None:
        """Add a compute shader: SPIR-V, source (by default GLSL), or None for a placeholder.

        Lists of resources take consecutive bindings of set 0, inputs first. `dispatch` counts workgroups
        along one to three axes. `push_constants` is a size in bytes, or ranges.
        """
        if not 1 <= len(dispatch) <= 3 or min(dispatch) < 1:
            raise VgfFormatError(f"dispatch must be one to three positive numbers, not {list(dispatch)}")
        if isinstance(push_constants, int):
            push_constants = [PushConstantRange(0, push_constants)] if push_constants else []
        segment = self._segment(
            _module(ModuleKind.COMPUTE, name, entry_point, code, language), inputs, outputs
        )
        x, y, z = (*dispatch, 1, 1)[:3]
        self._segments.append(
            replace(segment, dispatch=(x, y, z), push_constant_ranges=tuple(push_constants))
        )

    def graph(
        self,
        name: str,
        code: bytes | None,
        *,
        inputs: Bindings,
        outputs: Bindings,
        entry_point: str = "main",
        constants: Mapping[int, int] | None = None,
    ) -> None:
        """Add a SPIR-V graph, or None for a placeholder. `constants` maps its constant ids to resources."""
        positions = {constant.resource: index for index, constant in enumerate(self._constants)}
        if unknown := set((constants or {}).values()) - positions.keys():
            raise VgfFormatError(f"resource {min(unknown)} is not a constant")
        bindings = tuple(ConstantBinding(key, positions[value]) for key, value in (constants or {}).items())
        segment = self._segment(_module(ModuleKind.GRAPH, name, entry_point, code, None), inputs, outputs)
        self._segments.append(replace(segment, constants=bindings))

    def build(self) -> VgfFile:
        """The checked tables."""
        file = VgfFile(
            modules=tuple(self._modules),
            resources=tuple(self._resources),
            constants=tuple(self._constants),
            segments=tuple(self._segments),
            inputs=tuple(self._inputs),
            outputs=tuple(self._outputs),
        )
        validate(file)
        return file

    def to_bytes(self) -> bytes:
        return write_vgf(self.build())

    def _resource(
        self,
        category: Category,
        element: Format | npt.DTypeLike,
        shape: Sequence[int],
        options: ResourceOptions,
    ) -> int:
        if unknown := options.keys() - ResourceOptions.__annotations__.keys():
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        resource = Resource(
            category=category,
            descriptor_type=DescriptorType(options.get("descriptor_type", DescriptorType.STORAGE_BUFFER)),
            format=element if isinstance(element, Format) else Format.from_dtype(element),
            shape=tuple(map(int, shape)),
            strides=tuple(map(int, options.get("strides", ()))),
            sampler=options.get("sampler"),
            alias_group=options.get("alias_group"),
        )
        self._resources.append(resource)
        return len(self._resources) - 1

    def _endpoint(self, endpoints: list[Endpoint], name: str, resource: int) -> int:
        endpoints.append(Endpoint(name, len(self._inputs) + len(self._outputs), resource))
        return resource

    def _segment(self, module: Module, inputs: Bindings, outputs: Bindings) -> Segment:
        sets: dict[int, list[BindingSlot]] = defaultdict(list)

        def place(bindings: Bindings) -> tuple[BindingSlot, ...]:
            if not isinstance(bindings, Mapping):
                first = max((slot.binding + 1 for slot in sets.get(0, ())), default=0)
                bindings = {(0, binding): resource for binding, resource in enumerate(bindings, first)}
            slots = [
                (index, BindingSlot(binding, resource)) for (index, binding), resource in bindings.items()
            ]
            for index, slot in slots:
                if slot not in sets[index]:  # a shader may read and write one binding
                    sets[index].append(slot)
            return tuple(slot for _, slot in slots)

        reads, writes = place(inputs), place(outputs)
        descriptor_sets = tuple(DescriptorSet(index, tuple(sets[index])) for index in sorted(sets))
        self._modules.append(module)
        return Segment(module.kind, module.name, len(self._modules) - 1, descriptor_sets, reads, writes)


def _module(
    kind: ModuleKind, name: str, entry_point: str, code: str | bytes | None, language: Language | None
) -> Module:
    if code is None:
        return Module(kind, name, entry_point)
    data = code.encode() if isinstance(code, str) else bytes(memoryview(code))  # bytes() would take a Path
    if not data:
        raise VgfFormatError(f"the code of {name!r} is empty; for a placeholder, give None")
    language = language or (Language.SPIRV if data.startswith(_SPIRV_MAGIC) else Language.GLSL)
    return Module(kind, name, entry_point, language, data)
