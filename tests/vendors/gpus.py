"""The GPUs that Mesa's drivers are told they have."""

from dataclasses import dataclass, field, replace

from tests.compiler import targets
from vgfserve.compiler import Target


@dataclass(frozen=True)
class Driver:
    shim: str  # stands for the kernel's driver
    manifest: str
    spills: str  # the name of the statistic


@dataclass(frozen=True)
class Gpu:
    driver: Driver
    variables: dict
    target: Target  # what the driver must make of it
    changes: dict = field(default_factory=dict)  # to that, before anything is compiled


RADV = Driver("amdgpu", "radeon", "Spilled VGPRs")
NVK = Driver("nouveau", "nouveau", "Spills to memory")
ANV = Driver("intel", "intel", "Spills")
TURNIP = Driver("freedreno", "freedreno", "STP Count")
HONEYKRISP = Driver("asahi", "asahi", "Spills")

_RDNA3 = {"AMDGPU_GPU_ID": "navi31"}
_PLAIN_RDNA3 = _RDNA3 | {"VGF_COOPERATIVE_MATRIX": "off"}
_PLAIN_RDNA = replace(targets.RDNA, matrix_shapes=())
# Kernels that use no subgroups get the driver's width, which is 64 unless it is told otherwise.
_WAVE32, _WAVE64 = {"RADV_PERFTEST": "cswave32"}, {"subgroup_size": 64}

GPUS = {
    "rdna3": Gpu(RADV, _RDNA3, targets.RDNA),
    "rdna3-wave64": Gpu(RADV, _RDNA3, targets.RDNA, _WAVE64),
    "rdna3-plain-wave32": Gpu(RADV, _PLAIN_RDNA3 | _WAVE32, _PLAIN_RDNA),
    "rdna3-plain-wave64": Gpu(RADV, _PLAIN_RDNA3, _PLAIN_RDNA, _WAVE64),
    "rdna4": Gpu(RADV, {"AMDGPU_GPU_ID": "gfx1201"}, replace(targets.RDNA, multiprocessors=64)),
    # With so short a bound, the larger kernels are built to run in pieces.
    "vega": Gpu(RADV, {"AMDGPU_GPU_ID": "vega20", "VGF_SUBMIT_SECONDS": "0.0005"}, targets.VEGA),
    # The shim's card has two multiprocessors, for which no real tile would be chosen.
    "ampere": Gpu(
        NVK, {"NOUVEAU_CHIPSET": "174"}, replace(targets.AMPERE, multiprocessors=2), {"multiprocessors": 82}
    ),
    # The variable has it offer emulated matrices, as older versions do by themselves. They must be left.
    "xe": Gpu(ANV, {"INTEL_STUB_GPU_PLATFORM": "tgl", "INTEL_LOWER_DPAS": "true"}, targets.XE),
    "xe2": Gpu(ANV, {"INTEL_STUB_GPU_PLATFORM": "lnl"}, targets.XE2),
    "adreno": Gpu(TURNIP, {"FD_GPU_ID": "750"}, targets.ADRENO),
    "apple": Gpu(HONEYKRISP, {}, targets.APPLE),
}
