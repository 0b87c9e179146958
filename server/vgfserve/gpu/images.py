"""Two-dimensional images and samplers. Images are always used in the general layout."""

from dataclasses import dataclass

from vgfserve.gpu.api import Handle, Struct, query, struct, vk
from vgfserve.gpu.device import Device, Scope
from vgfserve.gpu.memory import Memory, Need


@dataclass(frozen=True)
class Image:
    handle: Handle
    view: Handle
    width: int
    height: int
    sampler: Handle | None = None
    mip_level: int = 0
    array_layer: int = 0

    def subresource_range(self) -> Struct:
        return _subresource_range(self.mip_level, self.array_layer)


def format_features(device: Device, format: int, *, linear: bool) -> int:
    properties = query(
        vk.vkGetPhysicalDeviceFormatProperties, "VkFormatProperties", device.physical.handle, format
    )
    return int(properties.linearTilingFeatures if linear else properties.optimalTilingFeatures)


def create_image(
    scope: Scope, format: int, width: int, height: int, usage: int, *, linear: bool
) -> tuple[Image, Memory]:
    device = scope.device
    description = struct(
        "VkImageCreateInfo",
        imageType=vk.VK_IMAGE_TYPE_2D,
        format=format,
        extent=(width, height, 1),
        mipLevels=1,
        arrayLayers=1,
        samples=vk.VK_SAMPLE_COUNT_1_BIT,
        tiling=vk.VK_IMAGE_TILING_LINEAR if linear else vk.VK_IMAGE_TILING_OPTIMAL,
        usage=usage,
    )
    image = scope.create("Image", description)
    requirements = query(vk.vkGetImageMemoryRequirements, "VkMemoryRequirements", device.handle, image)
    memory = Memory(scope, Need.of(requirements))
    device.call("vkBindImageMemory", image, memory.handle, 0)
    view = struct(
        "VkImageViewCreateInfo",
        image=image,
        viewType=vk.VK_IMAGE_VIEW_TYPE_2D,
        format=format,
        subresourceRange=_subresource_range(0, 0),
    )
    return Image(image, scope.create("ImageView", view), width, height), memory


def create_sampler(
    scope: Scope,
    min_filter: int,
    mag_filter: int,
    address_mode_u: int,
    address_mode_v: int,
    border_color: int,
) -> Handle:
    description = struct(
        "VkSamplerCreateInfo",
        minFilter=min_filter,
        magFilter=mag_filter,
        addressModeU=address_mode_u,
        addressModeV=address_mode_v,
        addressModeW=vk.VK_SAMPLER_ADDRESS_MODE_CLAMP_TO_EDGE,
        borderColor=border_color,
    )
    return scope.create("Sampler", description)


def _subresource_range(mip_level: int, array_layer: int) -> Struct:
    return struct(
        "VkImageSubresourceRange",
        aspectMask=vk.VK_IMAGE_ASPECT_COLOR_BIT,
        baseMipLevel=mip_level,
        levelCount=1,
        baseArrayLayer=array_layer,
        layerCount=1,
    )
