"""Run a GLSL shader, with no VGF, on buffers that the context allocates."""

from pathlib import Path

import numpy as np

from vgfserve.runtime import (
    Access,
    Context,
    ModuleImplementation,
    Requirements,
    ResourceDescription,
    Session,
    Workload,
)

eight_integers = Requirements.buffer(np.int32, [8])
workload = Workload.from_compute_shader(
    ModuleImplementation.from_file(Path(__file__).with_name("add.comp")),
    resources=[
        ResourceDescription("a", set=0, binding=0, access=Access.READ, requirements=eight_integers),
        ResourceDescription("b", set=0, binding=1, access=Access.READ, requirements=eight_integers),
        ResourceDescription("sum", set=0, binding=2, access=Access.WRITE, requirements=eight_integers),
    ],
    dispatch=(2, 1, 1),  # workgroups of four
)

with Context.create() as context, Session(context, workload) as session:
    session.configure()
    bindings = session.create_binding_set()
    buffers = {resource.name: context.create_buffer(resource) for resource in workload.resources}
    for name, buffer in buffers.items():
        bindings.bind_buffer(name, buffer)
    execution = session.prepare(bindings)

    buffers["a"].write(np.arange(8, dtype=np.int32))
    buffers["b"].write(np.full(8, 100, np.int32))
    execution.run()
    print(buffers["sum"].read())
