"""Creating the Vulkan object behind a resource, and copying it to and from plain bytes."""

from collections.abc import Callable
from dataclasses import astuple, dataclass, replace

from vgfserve.gpu.api import vk
from vgfserve.gpu.commands import Recorder
from vgfserve.gpu.device import Device, Scope
from vgfserve.gpu.images import Image, create_image, create_sampler, format_features
from vgfserve.gpu.memory import Memory, Need, Span, allocate_spans
from vgfserve.gpu.pipelines import Bindable
from vgfserve.gpu.tensors import Tensor, TensorDescription, UnboundTensor
from vgfserve.runtime._errors import UnsupportedError
from vgfserve.runtime._workload.resources import (
    Resource,
    ResourceKind,
    Shape,
    Tiling,
    buffer_size,
    image_size,
    padded_strides,
)
from vgfserve.vgf import DescriptorType, SamplerConfig


@dataclass(frozen=True)
class Mirror:
    """Commands that copy a resource's own object from, and back to, bytes in a buffer."""

    load: Callable[[Recorder], None]
    store: Callable[[Recorder], None]


def tensor_description(resource: Resource, shape: Shape, tiling: Tiling) -> TensorDescription:
    return TensorDescription(
        resource.format,
        shape or (1,),
        padded_strides(resource, shape),
        resource.usage(tiling),
        tiling is Tiling.LINEAR,
    )


def linear_tensor(scope: Scope, resource: Resource, shape: Shape) -> UnboundTensor:
    """A tensor to lay over a buffer, which is the only way to get bytes in and out of tensors."""
    return UnboundTensor(scope, tensor_description(resource, shape, Tiling.LINEAR))


def lay_over(tensor: UnboundTensor, span: Span) -> Tensor:
    assert span.memory is not None
    return tensor.bind(span.memory, span.offset)


def create_place(
    scope: Scope, resource: Resource, shape: Shape, tiling: Tiling, *, native_tensors: bool
) -> tuple[Bindable, Memory]:
    """An object for one resource alone, and its memory. An image is in the undefined layout."""
    if resource.kind is ResourceKind.IMAGE:
        check_image(scope.device, resource, tiling)
        return create_image(
            scope, resource.format, *image_size(shape), resource.usage(), linear=tiling is Tiling.LINEAR
        )
    if resource.kind is ResourceKind.TENSOR and native_tensors:
        tensor = UnboundTensor(scope, tensor_description(resource, shape, tiling))
        memory = Memory(scope, tensor.need)
        return tensor.bind(memory), memory
    [span] = allocate_spans(scope, [Need(buffer_size(resource, shape))])
    assert span.memory is not None
    return span, span.memory


def with_sampler(scope: Scope, resource: Resource, image: Image) -> Image:
    """Add the sampler that the workload describes. Where nobody gave one, it is nearest and repeating."""
    if resource.descriptor_type is not DescriptorType.COMBINED_IMAGE_SAMPLER or image.sampler is not None:
        return image
    check_sampler(scope.device, resource)
    return replace(image, sampler=create_sampler(scope, *astuple(resource.sampler or SamplerConfig())))


def check_sampler(device: Device, resource: Resource) -> None:
    config = resource.sampler if resource.descriptor_type is DescriptorType.COMBINED_IMAGE_SAMPLER else None
    modes = (config.address_mode_u, config.address_mode_v) if config else ()
    mirrors_once = vk.VK_SAMPLER_ADDRESS_MODE_MIRROR_CLAMP_TO_EDGE in modes
    if mirrors_once and "samplerMirrorClampToEdge" not in device.features:
        raise UnsupportedError(f"the sampler of {resource.name} needs the feature samplerMirrorClampToEdge")


def mirror_of(place: Bindable, data: Span, laid_over: Tensor | None, row_texels: int) -> Mirror:
    """For a tensor, `laid_over` is a linear tensor on the same memory as `data`."""
    match place:
        case Span():
            return Mirror(lambda into: into.copy(data, place), lambda into: into.copy(place, data))
        case Image():
            return Mirror(
                lambda into: into.copy_to_image(data, row_texels, place),
                lambda into: into.copy_from_image(place, data, row_texels),
            )
        case Tensor():
            assert laid_over is not None
            return Mirror(
                lambda into: into.copy_tensor(laid_over, place),
                lambda into: into.copy_tensor(place, laid_over),
            )


def row_texels(image: Resource, *peers: Resource) -> int:
    """How far apart an image's rows are in bytes that it shares: as its strides say, or a peer tensor's."""
    if image.kind is not ResourceKind.IMAGE:
        return 0
    texel = image.dtype.itemsize * image.shape[-1]
    for resource in (image, *peers):
        if len(resource.strides) >= 3 and resource.shape[-3:-1] == image.shape[-3:-1]:
            if (
                resource.strides[-2] != texel
                or resource.strides[-3] % texel
                or resource.strides[-3] < texel * image.shape[-2]
            ):
                raise UnsupportedError(
                    f"{resource.name} aliases the image {image.name}, "
                    "so its strides may only add whole texels to rows"
                )
            return resource.strides[-3] // texel
    return 0


def check_image(device: Device, resource: Resource, tiling: Tiling) -> None:
    largest = device.physical.limits.maxImageDimension2D
    if max(image_size(resource.shape)) > largest:
        raise UnsupportedError(
            f"the image {resource.name} is {list(resource.shape)}; "
            f"the device's limit on width and height is {largest}"
        )
    needed = vk.VK_FORMAT_FEATURE_TRANSFER_SRC_BIT | vk.VK_FORMAT_FEATURE_TRANSFER_DST_BIT
    if resource.descriptor_type is DescriptorType.STORAGE_IMAGE:
        use, needed = "store to", needed | vk.VK_FORMAT_FEATURE_STORAGE_IMAGE_BIT
    elif resource.sampler and vk.VK_FILTER_LINEAR in (
        resource.sampler.min_filter,
        resource.sampler.mag_filter,
    ):
        use, needed = "filter", needed | vk.VK_FORMAT_FEATURE_SAMPLED_IMAGE_FILTER_LINEAR_BIT
    else:
        use, needed = "sample", needed | vk.VK_FORMAT_FEATURE_SAMPLED_IMAGE_BIT
    if format_features(device, resource.format, linear=tiling is Tiling.LINEAR) & needed != needed:
        raise UnsupportedError(
            f"the device cannot {use} {resource.format_name} images with {tiling} tiling, "
            f"as {resource.name} needs"
        )
