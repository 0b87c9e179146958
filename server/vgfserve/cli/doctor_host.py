"""Why a GPU that the machine has is not among its Vulkan devices. Containers are the usual cause."""

import ctypes
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from vgfserve.gpu.vendors import AMD, INTEL, NVIDIA

_MESA_DRIVERS = {AMD: ("AMD", "radeon_icd"), INTEL: ("Intel", "intel_icd")}
_DISPLAY_CLASS = "0x03"
_MANIFEST_FOLDERS = ("etc/vulkan/icd.d", "usr/share/vulkan/icd.d", "usr/local/share/vulkan/icd.d")
_NVIDIA_NEEDS = {"libEGL.so.1": "libegl1", "libXext.so.6": "libxext6"}
_EGL_FOLDERS = ("etc/glvnd/egl_vendor.d", "usr/share/glvnd/egl_vendor.d")
_GKE_MOUNT = "usr/local/nvidia"


@dataclass(frozen=True)
class Host:
    root: Path = Path("/")
    environment: Mapping[str, str] = field(default_factory=lambda: os.environ)

    def can_load(self, library: str) -> bool:
        try:
            ctypes.CDLL(library)
        except OSError:
            return False
        return True

    def can_open(self, node: Path) -> bool:
        return os.access(node, os.R_OK | os.W_OK)

    def has_file(self, folders: Iterable[str], pattern: str) -> bool:
        return any(any((self.root / folder).glob(pattern)) for folder in folders)

    def has_manifest(self, prefix: str) -> bool:
        folders = (*_MANIFEST_FOLDERS, *self.folders_in("VK_ADD_DRIVER_FILES"))
        return self.has_file(folders, f"{prefix}*.json")

    def folders_in(self, variable: str) -> list[str]:
        """Relative to the root."""
        return [each.strip("/") for each in self.environment.get(variable, "").split(":") if each]

    def gpu_vendors(self) -> set[int]:
        """A container sees the host's PCI bus even where it has been given no device."""
        vendors = {
            int((device / "vendor").read_text(), 16)
            for device in self.root.glob("sys/bus/pci/devices/*")
            if (device / "class").read_text().startswith(_DISPLAY_CLASS)
        }
        if (self.root / "dev/nvidiactl").exists():
            vendors.add(NVIDIA)
        return vendors & {NVIDIA, AMD, INTEL}


def missing_gpu_advice(host: Host, working_vendors: Collection[int]) -> Iterator[str]:
    present = host.gpu_vendors()
    if not present and not working_vendors:
        yield (
            "No NVIDIA, AMD or Intel GPU is visible. In a container, pass `--gpus all` for NVIDIA, "
            "or `--device /dev/dri` for AMD and Intel."
        )
    missing = present.difference(working_vendors)
    for variable in ("VK_DRIVER_FILES", "VK_ICD_FILENAMES"):
        if missing and variable in host.environment:
            yield f"{variable} hides every driver but {host.environment[variable]}; unset it."
    for vendor in sorted(missing):
        yield from _nvidia_advice(host) if vendor == NVIDIA else _mesa_advice(host, vendor)


def _nvidia_advice(host: Host) -> list[str]:
    if not (host.root / "dev/nvidiactl").exists():
        return [
            "There is an NVIDIA GPU, but no /dev/nvidiactl. Install NVIDIA's driver on the host; "
            "for a container, pass `--gpus all`, or request nvidia.com/gpu in Kubernetes."
        ]
    advice = [
        f"NVIDIA's Vulkan driver cannot start without {library}, even with no display; install {package}."
        for library, package in _NVIDIA_NEEDS.items()
        if not host.can_load(library)
    ]
    has_driver = host.can_load("libGLX_nvidia.so.0") or host.can_load("libEGL_nvidia.so.0")
    capabilities = host.environment.get("NVIDIA_DRIVER_CAPABILITIES") or "compute,utility"
    in_container = "NVIDIA_VISIBLE_DEVICES" in host.environment or (host.root / ".dockerenv").exists()
    if unset := list(_paths_that_gke_needs(host, has_driver=has_driver)):
        advice.append(
            f"NVIDIA's driver is mounted in /{_GKE_MOUNT}, as on GKE, where nothing looks for it; "
            f"add {', and '.join(unset)}."
        )
    elif (
        in_container and not has_driver and not {"graphics", "display", "all"} & set(capabilities.split(","))
    ):
        advice.append(
            f"NVIDIA_DRIVER_CAPABILITIES is {capabilities}, which leaves Vulkan out of the container; "
            "set it to graphics,compute,utility."
        )
    elif not has_driver:
        advice.append(
            "NVIDIA's graphics libraries do not load, though nvidia-smi may work. On the host, install "
            "libnvidia-gl-<version> (or its -server form) and libnvidia-gpucomp for the driver's version."
        )
    elif not host.has_manifest("nvidia_icd"):
        advice.append(
            "There is no nvidia_icd.json for the Vulkan loader to find. With Docker, add `--runtime=nvidia`; "
            "otherwise reinstall the driver's graphics package."
        )
    return advice or [
        "NVIDIA's driver is installed, but offers no Vulkan device. A GPU split with MIG may have none, "
        "and an old base image may lack the glibc that the driver needs. "
        "VK_LOADER_DEBUG=error,driver shows the cause."
    ]


def _paths_that_gke_needs(host: Host, *, has_driver: bool) -> Iterator[str]:
    """Each part of the driver that is only in the mount, unless its variable names it already."""
    has_egl_manifest = host.has_file(_EGL_FOLDERS, "*nvidia*.json")
    for is_found, part, pattern, variable in (
        (has_driver, "lib64", "lib*_nvidia.so.0", "LD_LIBRARY_PATH"),
        (host.has_manifest("nvidia_icd"), "share/vulkan/icd.d", "nvidia_icd*.json", "VK_ADD_DRIVER_FILES"),
        (has_egl_manifest, "share/glvnd/egl_vendor.d", "*nvidia*.json", "__EGL_VENDOR_LIBRARY_DIRS"),
    ):
        folder = f"{_GKE_MOUNT}/{part}"
        if not is_found and host.has_file([folder], pattern) and folder not in host.folders_in(variable):
            yield f"/{folder} to {variable}"


def _mesa_advice(host: Host, vendor: int) -> list[str]:
    name, manifest = _MESA_DRIVERS[vendor]
    nodes = sorted(host.root.glob("dev/dri/renderD*"))
    advice = [
        f"This user cannot open /dev/dri/{node.name}; join its group, {node.stat().st_gid} "
        "(Docker: --group-add; Kubernetes: supplementalGroups)."
        for node in nodes
        if not host.can_open(node)
    ]
    if not nodes:
        advice.append(
            f"There is an {name} GPU, but no render node in /dev/dri. Load its kernel driver on the host; "
            "for a container, pass `--device /dev/dri`."
        )
    if not host.has_manifest(manifest):
        advice.append(f"{name}'s Vulkan driver is not installed here; install mesa-vulkan-drivers.")
    return advice or [
        f"Mesa's {name} driver is installed, but offers no device. It may be older than the GPU "
        "(Intel's xe kernel driver needs Mesa 24.0.5). VK_LOADER_DEBUG=error,driver shows the cause."
    ]
