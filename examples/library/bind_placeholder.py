"""Write a VGF whose shader has no code, then supply the code and run it on NumPy arrays."""

from pathlib import Path

import numpy as np

from vgfserve.runtime import Context, ModuleImplementation, Session, Workload
from vgfserve.vgf import VgfBuilder

builder = VgfBuilder()
a, b = builder.input("a", np.int32, [4]), builder.input("b", np.int32, [4])
builder.shader("combine", None, inputs=[a, b], outputs=[builder.output("c", np.int32, [4])], dispatch=[1])
workload = Workload.from_vgf(builder.to_bytes())

with Context.create() as context, Session(context, workload) as session:
    session.bind_module("combine", ModuleImplementation.from_file(Path(__file__).with_name("add.comp")))
    outputs = session.run({"a": np.int32([2, 3, 5, 7]), "b": np.int32([100, 200, 300, 400])})
    print(outputs["c"])
