"""The Vulkan formats that a resource can have, and their NumPy types."""

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt

from vgfserve.vgf._errors import VgfFormatError


@dataclass(frozen=True)
class Format:
    """A VkFormat. One element, or texel, is `components` values of `dtype`."""

    value: int
    name: str  # such as "VK_FORMAT_R8_SINT"
    dtype: np.dtype[Any]
    components: int = 1

    @property
    def size(self) -> int:
        """Bytes in one element."""
        return self.dtype.itemsize * self.components

    @staticmethod
    def of(key: "Format | int | str") -> "Format":
        """The format with this VkFormat value or name. The name's "VK_FORMAT_" may be left out."""
        if isinstance(key, Format):
            return key
        if isinstance(key, str):
            found = _BY_NAME.get(_PREFIX + key.upper().removeprefix(_PREFIX))
        else:
            found = _BY_VALUE.get(key)
        if found is None:
            raise VgfFormatError(f"Vulkan format {key!r} is not supported")
        return found

    @staticmethod
    def from_dtype(dtype: npt.DTypeLike, components: int = 1) -> "Format":
        """The format that holds such values as they are, with no normalisation."""
        found = _BY_DTYPE.get((np.dtype(dtype).newbyteorder("="), components))
        if found is None:
            raise VgfFormatError(f"no Vulkan format holds {components} of {np.dtype(dtype)}")
        return found


_PREFIX = "VK_FORMAT_"
_KINDS = {"UNORM": "u", "SNORM": "i", "USCALED": "u", "SSCALED": "i", "UINT": "u", "SINT": "i"}


def _family(first: int, bits: int, layouts: str, kinds: dict[str, str]) -> list[Format]:
    """Vulkan numbers the formats of one width consecutively: by channel layout, then by numeric kind."""
    return [
        Format(
            first + row * len(kinds) + column,
            f"{_PREFIX}{''.join(f'{channel}{bits}' for channel in layout)}_{kind}",
            np.dtype(f"{letter}{bits // 8}"),
            len(layout),
        )
        for row, layout in enumerate(layouts.split())
        for column, (kind, letter) in enumerate(kinds.items())
    ]


_FORMATS = [
    *_family(9, 8, "R RG RGB BGR RGBA BGRA", _KINDS | {"SRGB": "u"}),
    *_family(70, 16, "R RG RGB RGBA", _KINDS | {"SFLOAT": "f"}),
    *_family(98, 32, "R RG RGB RGBA", {"UINT": "u", "SINT": "i", "SFLOAT": "f"}),
    *_family(110, 64, "R RG RGB RGBA", {"UINT": "u", "SINT": "i", "SFLOAT": "f"}),
    Format(122, "VK_FORMAT_B10G11R11_UFLOAT_PACK32", np.dtype(np.uint32)),
    Format(1000460000, "VK_FORMAT_R8_BOOL_ARM", np.dtype(np.bool_)),
    Format(1000460001, "VK_FORMAT_R16_SFLOAT_FPENCODING_BFLOAT16_ARM", np.dtype(ml_dtypes.bfloat16)),
    Format(1000460002, "VK_FORMAT_R8_SFLOAT_FPENCODING_FLOAT8E4M3_ARM", np.dtype(ml_dtypes.float8_e4m3fn)),
    Format(1000460003, "VK_FORMAT_R8_SFLOAT_FPENCODING_FLOAT8E5M2_ARM", np.dtype(ml_dtypes.float8_e5m2)),
]
_BY_VALUE = {entry.value: entry for entry in _FORMATS}
_BY_NAME = {entry.name: entry for entry in _FORMATS}
_BY_DTYPE = {
    (entry.dtype, entry.components): entry
    for entry in _FORMATS
    if entry.name.startswith("VK_FORMAT_R") and entry.name.endswith(("INT", "SFLOAT", "ARM"))
}
