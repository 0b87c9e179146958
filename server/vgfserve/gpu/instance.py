"""A Vulkan instance, with the validation layer or Arm's emulation layers when they are asked for."""

import ctypes
import importlib.util
import logging
import os
from pathlib import Path
from typing import Any

from vgfserve.gpu.api import Handle, Struct, array, check, enumerate_all, ffi_for, struct, text, vk
from vgfserve.gpu.errors import DeviceUnavailableError

VALIDATION_LAYER = "VK_LAYER_KHRONOS_validation"
VALIDATION_VARIABLE = "VGF_VULKAN_VALIDATION"
EMULATION_LAYERS = ("VK_LAYER_ML_Graph_Emulation", "VK_LAYER_ML_Tensor_Emulation")
API_VERSION = (1, 3)

validation_log = logging.getLogger("vgfserve.validation")


def available_layers() -> set[str]:
    layers = enumerate_all(vk.vkEnumerateInstanceLayerProperties, "VkLayerProperties")
    return {text(layer.layerName) for layer in layers}


def loader_version() -> tuple[int, int, int]:
    version = vk.ffi.new("uint32_t*")
    check(vk.vkEnumerateInstanceVersion(version), "vkEnumerateInstanceVersion")
    return split_version(version[0])


def split_version(version: int) -> tuple[int, int, int]:
    return version >> 22 & 0x7F, version >> 12 & 0x3FF, version & 0xFFF


def instance_function(instance: Handle, name: str) -> Any:
    return ffi_for(name).cast(f"PFN_{name}", vk.vkGetInstanceProcAddr(instance, name.encode()))


def find_emulation_layers() -> bool:
    """Whether Arm's layers can be enabled. Those of the `emulation` extra are shown to the loader."""
    listed = available_layers().issuperset(EMULATION_LAYERS)
    package = importlib.util.find_spec("emulation_layer")
    if package is None or package.origin is None:
        return listed
    deployed = Path(package.origin).parent / "deploy"
    manifests = str(deployed / "share/vulkan/explicit_layer.d")
    variable = "VK_LAYER_PATH" if "VK_LAYER_PATH" in os.environ else "VK_ADD_LAYER_PATH"
    folders = [folder for folder in os.environ.get(variable, "").split(os.pathsep) if folder]
    if manifests not in folders:  # a child process inherits the variable, but not the loaded libraries
        if listed:
            return True
        os.environ[variable] = os.pathsep.join([*folders, manifests])
    # The manifests name their libraries without a path, which finds those that are already loaded.
    for library in deployed.glob("lib*/libVkLayer_*.so"):
        try:
            ctypes.CDLL(str(library))
        except OSError as error:
            raise DeviceUnavailableError(f"Arm's emulation layers cannot be loaded: {error}") from error
    return available_layers().issuperset(EMULATION_LAYERS)


class Instance:
    """With VGF_VULKAN_VALIDATION=1, the validation layer checks every call and synchronisation, and its
    messages go to the `vgfserve.validation` logger."""

    def __init__(self, *, emulation: bool = False) -> None:
        self.layers = EMULATION_LAYERS if emulation else ()
        # Arm's layers rewrite commands in ways that the validation layer objects to.
        validate = os.environ.get(VALIDATION_VARIABLE) == "1" and not emulation
        if validate and VALIDATION_LAYER not in available_layers():
            raise DeviceUnavailableError(
                f"{VALIDATION_VARIABLE} is set, but {VALIDATION_LAYER} is not installed"
            )
        application = struct(
            "VkApplicationInfo", pEngineName="vgf-serve", apiVersion=vk.VK_MAKE_VERSION(*API_VERSION, 0)
        )
        description = struct(
            "VkInstanceCreateInfo",
            pNext=[_validation_settings()] if validate else None,
            pApplicationInfo=application,
            ppEnabledLayerNames=[VALIDATION_LAYER] if validate else self.layers,
            ppEnabledExtensionNames=["VK_EXT_debug_utils", "VK_EXT_layer_settings"] if validate else [],
        )
        created = vk.ffi.new("VkInstance*")
        result = vk.vkCreateInstance(description, vk.NULL, created)
        if result == vk.VK_ERROR_INCOMPATIBLE_DRIVER:
            raise DeviceUnavailableError(
                "the Vulkan loader finds no driver; install your GPU's, or mesa-vulkan-drivers. "
                "`vgf-serve doctor` explains what is missing"
            )
        check(result, "vkCreateInstance")
        self.handle: Handle = created[0]
        self._messenger = self._listen() if validate else None

    def close(self) -> None:
        if self._messenger is not None:
            destroy = instance_function(self.handle, "vkDestroyDebugUtilsMessengerEXT")
            destroy(self.handle, self._messenger, vk.NULL)
        vk.vkDestroyInstance(self.handle, vk.NULL)

    def _listen(self) -> Handle:
        self._callback = vk.ffi.callback("PFN_vkDebugUtilsMessengerCallbackEXT", _log_message)
        description = struct(
            "VkDebugUtilsMessengerCreateInfoEXT",
            messageSeverity=vk.VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT
            | vk.VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
            messageType=vk.VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT,
            pfnUserCallback=self._callback,
        )
        created = vk.ffi.new("VkDebugUtilsMessengerEXT*")
        create = instance_function(self.handle, "vkCreateDebugUtilsMessengerEXT")
        check(create(self.handle, description, vk.NULL, created), "vkCreateDebugUtilsMessengerEXT")
        return created[0]


def _validation_settings() -> Struct:
    """Without the second setting, the layer ignores what shaders read and write."""
    settings = [
        struct(
            "VkLayerSettingEXT",
            pLayerName=VALIDATION_LAYER,
            pSettingName=name,
            type=vk.VK_LAYER_SETTING_TYPE_BOOL32_EXT,
            valueCount=1,
            pValues=array("VkBool32", [1]),
        )
        for name in ("validate_sync", "syncval_shader_accesses_heuristic")
    ]
    return struct("VkLayerSettingsCreateInfoEXT", pSettings=settings)


def _log_message(_severity: int, _kind: int, data: Any, _user: Any) -> int:
    validation_log.error("%s", text(data.pMessage))
    return 0
