"""What Vulkan does not report of a vendor's GPUs. `.ci/run vendors` holds it against their compilers."""

from dataclasses import replace

from vgfserve.compiler.target import Target

NVIDIA, AMD, INTEL = 0x10DE, 0x1002, 0x8086

_SUBGROUP_SIZE = 32  # what the kernels are tuned for
# Intel's threads share their subgroup's registers, so a wider one leaves each too few.
_INTEL_SUBGROUP_SIZE = 16
_INTEL_REGISTERS = 128  # of a subgroup, each as wide as the narrowest subgroup
_INTEL_MATRIX_REGISTERS = 72  # its compiler keeps about three copies of a matrix of sums
_AMD_OPERAND_THREADS = 16  # on RDNA 3


def best_subgroup_size(vendor: int, least: int, most: int) -> int:
    return min(max(_INTEL_SUBGROUP_SIZE if vendor == INTEL else _SUBGROUP_SIZE, least), most)


def may_emulate_matrices(vendor: int, least_subgroup_size: int) -> bool:
    """Intel's driver has offered them with or without matrix units. Every GPU has those from Xe2 on.

    Xe2 is also the first with no subgroups of 8, which is all that Vulkan shows of it.
    """
    return vendor == INTEL and least_subgroup_size < _INTEL_SUBGROUP_SIZE


def with_registers(target: Target, vendor: int, least_subgroup_size: int) -> Target:
    if vendor == AMD:
        return replace(target, operand_threads=_AMD_OPERAND_THREADS)
    if vendor == INTEL:
        registers = _INTEL_REGISTERS * max(least_subgroup_size, 8) // target.subgroup_size
        return replace(target, registers=registers, matrix_registers=_INTEL_MATRIX_REGISTERS)
    return target
