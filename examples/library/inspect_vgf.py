"""Print what a VGF takes, gives and runs. No Vulkan device is needed."""

import argparse

from vgfserve.runtime import Resource, ResourceKind, Workload


def requirements(resource: Resource) -> str:
    if resource.kind is ResourceKind.IMAGE:
        return f"{resource.format_name}, extent {resource.extent}"
    if resource.kind is ResourceKind.STORAGE_BUFFER:
        return f"{resource.byte_size} bytes"
    return f"{resource.dtype}{list(resource.shape)}"


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file", help="a .vgf or .pte file")
workload = Workload.from_vgf(parser.parse_args().file)

for resource in workload.resources:
    print(f"{resource.kind} {resource.index}, {resource.name}: {resource.access}, {requirements(resource)}")
for executable in workload.executables:
    module = executable.module
    code = "a placeholder" if module.is_placeholder else module.implementation.language.name
    print(f"{executable}: module {module.name!r} is {code}, and starts at {module.entry_point}")
    for bound in executable.bindings:
        print(f"  set {bound.set}, binding {bound.binding}: {bound.access} {bound.resource.name}")
