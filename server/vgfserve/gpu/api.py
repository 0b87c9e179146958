"""The raw Vulkan API: functions and constants as `vk.<name>`, and structs that keep their referents alive.

The `vulkan` package's own wrappers are slow, and free what nested structs point to, so only its
cffi declarations are used.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeAlias

from vgfserve.gpu import arm, nvidia
from vgfserve.gpu.errors import DeviceError, DeviceLostError, DeviceUnavailableError, OutOfDeviceMemoryError

Handle: TypeAlias = Any
Struct: TypeAlias = Any

_ERRORS: dict[str, type[DeviceError]] = {
    "VK_ERROR_DEVICE_LOST": DeviceLostError,
    "VK_ERROR_OUT_OF_DEVICE_MEMORY": OutOfDeviceMemoryError,
    "VK_ERROR_OUT_OF_HOST_MEMORY": OutOfDeviceMemoryError,
    "VK_ERROR_TOO_MANY_OBJECTS": OutOfDeviceMemoryError,
    "VK_ERROR_INCOMPATIBLE_DRIVER": DeviceUnavailableError,
    "VK_ERROR_INITIALIZATION_FAILED": DeviceUnavailableError,
}


class _Library:
    """Opens the loader on first use, and remembers each name that is looked up."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        try:
            import vulkan
        except OSError as error:
            raise DeviceUnavailableError(
                "there is no Vulkan loader (libvulkan.so.1); on Debian or Ubuntu, install libvulkan1"
            ) from error
        if name in arm.CONSTANTS:
            value = arm.CONSTANTS[name]
        elif name == "NULL":
            value = vulkan.ffi.NULL
        else:
            value = getattr(vulkan.lib if hasattr(vulkan.lib, name) else vulkan, name)
        setattr(self, name, value)
        return value


vk = _Library()


def check(result: int, what: str) -> None:
    if result != 0:
        name = vk.ffi.typeof("VkResult").elements.get(result, f"VkResult {result}")
        raise _ERRORS.get(name, DeviceError)(f"{what} failed: {name}")


def ffi_for(name: str) -> Any:
    """The declarations that hold a type or function: the package's, or ours for newer extensions."""
    if nvidia.declares(name):
        return nvidia.declarations()
    return arm.declarations() if "ARM" in name else vk.ffi


def handle(kind: str, value: Handle | int) -> Handle:
    """A typed handle from an address, or from another library's cffi handle."""
    return ffi_for(kind).cast(kind, value)


def text(characters: Any) -> str:
    return str(vk.ffi.string(characters).decode(errors="replace"))


def struct(name: str, /, **fields: Any) -> Struct:
    """A pointer to a new struct, which keeps alive everything that it points to.

    `sType` is filled in. Strings, byte buffers and lists become pointers, and a list also fills in
    the count just before it. `pNext` takes a list of structs to chain. Fields given as None stay zero.
    """
    ffi = ffi_for(name)
    pointer = ffi.new(f"{name}*")
    layout = _describe(name)
    if "sType" in layout:
        pointer.sType = structure_type(name)
    referents: list[object] = [fields]
    for field, value in fields.items():
        if value is None:
            continue
        ctype, count_field = layout[field]
        if field == "pNext":
            _chain(pointer, value)
        elif ctype.kind == "pointer" and not isinstance(value, ffi.CData):
            if count_field and isinstance(value, list | tuple):
                setattr(pointer, count_field, len(value))
            referents.append(target := _pointer_to(ffi, ctype.item, value))
            setattr(pointer, field, ffi.cast(ctype, target))
        else:
            setattr(pointer, field, _by_value(ffi, ctype, value))
    return _keeping(ffi, pointer, referents)


def structure_type(name: str) -> int | None:
    ours = arm.STRUCTURE_TYPES.get(name) or nvidia.STRUCTURE_TYPES.get(name)
    return ours or _structure_types().get(name.removeprefix("Vk").upper())


def array(item: str, values: Sequence[Any]) -> Any:
    """A C array of numbers, handles or structs, which keeps alive what the structs point to."""
    ffi = ffi_for(item)
    return _pointer_to(ffi, ffi.typeof(item), values)


def query(function: Callable[..., Any], name: str, *arguments: Any, chain: Sequence[Struct] = ()) -> Struct:
    """Call a function whose last argument is a struct for it to fill."""
    result = struct(name, pNext=list(chain)) if chain else struct(name)
    function(*arguments, result)
    return result


def enumerate_all(function: Callable[..., Any], item: str, *arguments: Any) -> list[Any]:
    """Call a function that first counts its results and then fills an array. Structs come as pointers."""
    ffi = ffi_for(item)
    count = ffi.new("uint32_t*")
    check(function(*arguments, count, ffi.NULL) or 0, f"counting {item}")
    if ffi.typeof(item).kind != "struct":
        values = ffi.new(f"{item}[]", count[0])
        check(function(*arguments, count, values) or 0, f"listing {item}")
        return list(values[0 : count[0]])
    blank = struct(item)
    values = ffi.new(f"{item}[]", [blank[0]] * count[0])
    check(function(*arguments, count, values) or 0, f"listing {item}")
    return [ffi.new(f"{item}*", value) for value in values[0 : count[0]]]


def _keeping(ffi: Any, pointer: Any, referents: object) -> Any:
    # The destructor does nothing, but its closure lives exactly as long as the pointer.
    return ffi.gc(pointer, lambda _: referents)


def _by_value(ffi: Any, ctype: Any, value: Any) -> Any:
    return value[0] if ctype.kind == "struct" and isinstance(value, ffi.CData) else value


def _pointer_to(ffi: Any, item: Any, value: Any) -> Any:
    if isinstance(value, str):
        return ffi.new("char[]", value.encode())
    if not isinstance(value, list | tuple):
        return ffi.from_buffer(value)
    items = [ffi.new("char[]", each.encode()) if isinstance(each, str) else each for each in value]
    values = ffi.new(ffi.getctype(item, "[]"), [_by_value(ffi, item, each) for each in items])
    return _keeping(ffi, values, items)


def _chain(head: Struct, links: Sequence[Struct]) -> None:
    for link in links:
        head.pNext = link
        head = link


@cache
def _describe(name: str) -> dict[str, tuple[Any, str | None]]:
    """Each field's type, and the count that precedes it."""
    layout = {}
    previous = ""
    for field, description in ffi_for(name).typeof(name).fields:
        layout[field] = (description.type, previous if previous.endswith("Count") else None)
        previous = field
    return layout


@cache
def _structure_types() -> dict[str, int]:
    values = vk.ffi.typeof("VkStructureType").relements
    return {name.removeprefix("VK_STRUCTURE_TYPE_").replace("_", ""): value for name, value in values.items()}
