"""Describe a data graph by its tensors alone, then give a session the graph's SPIR-V."""

import argparse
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

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--backend", choices=["auto", "compute", "data-graph"], default="auto")
backend = parser.parse_args().backend

workload = Workload.from_data_graph(
    None,
    resources=[
        ResourceDescription("picture", 0, 0, Access.READ, Requirements.tensor(np.int8, [1, 4, 4, 1])),
        ResourceDescription("pooled", 0, 1, Access.WRITE, Requirements.tensor(np.int8, [1, 2, 2, 1])),
    ],
    name="max pool",
    entry_point="graph_partition_0",
)

with Context.create(backend=backend) as context, Session(context, workload) as session:
    session.bind_module("max pool", ModuleImplementation.from_file(Path(__file__).with_name("max_pool.spv")))
    picture = np.arange(16, dtype=np.int8).reshape(1, 4, 4, 1)
    print(session.run({"picture": picture})["pooled"].squeeze())
