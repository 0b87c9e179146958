"""Times Arm's scenario runner, on Arm's emulation layers, on the same VGF."""

import json
import os
import subprocess
import tempfile
from collections import Counter
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from cases import Case

_FORMATS = {
    "int8": "R8_SINT",
    "int16": "R16_SINT",
    "int32": "R32_SINT",
    "float16": "R16_SFLOAT",
    "float32": "R32_SFLOAT",
}


def _package_folder(name: str) -> Path:
    spec = find_spec(name)
    if spec is None or not spec.submodule_search_locations:
        raise RuntimeError(f"{name} is not installed; install vgf-serve[benchmarks]")
    return Path(spec.submodule_search_locations[0])


def _scenario(case: Case, folder: Path) -> dict[str, Any]:
    """The converter numbers a graph's bindings in order: inputs, then outputs."""
    tensors = []
    for index, array in enumerate([*case.inputs.values(), *case.expected.values()]):
        file = f"{index}.npy"
        if index < len(case.inputs):
            np.save(folder / file, array)
            access = {"src": file, "shader_access": "readonly"}
        else:
            access = {"dst": file, "shader_access": "writeonly"}
        tensors.append(
            {"uid": file, "dims": array.shape, "format": f"VK_FORMAT_{_FORMATS[array.dtype.name]}", **access}
        )
    bindings = [{"id": index, "set": 0, "resource_ref": each["uid"]} for index, each in enumerate(tensors)]
    graph = {"graph": {"src": str(case.file.resolve()), "uid": "graph"}}
    return {
        "resources": [graph, *({"tensor": each} for each in tensors)],
        "commands": [{"dispatch_graph": {"graph_ref": "graph", "bindings": bindings}}],
    }


def measure(case: Case, runs: int) -> dict[str, float]:
    """The time is between the runner's own GPU timestamps, which leave out its host work and submission."""
    layers = _package_folder("emulation_layer") / "deploy"
    environment = os.environ | {
        "VK_LAYER_PATH": str(layers / "share/vulkan/explicit_layer.d"),
        "VK_INSTANCE_LAYERS": "VK_LAYER_ML_Graph_Emulation:VK_LAYER_ML_Tensor_Emulation",
        "LD_LIBRARY_PATH": os.pathsep.join([str(layers / "lib"), os.environ.get("LD_LIBRARY_PATH", "")]),
    }
    command = [
        _package_folder("scenario_runner") / "binaries/bin/scenario-runner",
        *("--scenario", "scenario.json", "--repeat", str(runs), "--log-level", "error"),
        *("--profiling-dump-path", "times.json", "--perf-counters-dump-path", "counters.json"),
    ]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "scenario.json").write_text(json.dumps(_scenario(case, folder)))
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"it exited with {done.returncode}: {(done.stdout + done.stderr)[-300:]}")
        outputs = enumerate(case.expected.items(), len(case.inputs))
        case.check({name: np.load(folder / f"{i}.npy").view(array.dtype) for i, (name, array) in outputs})
        stamps = json.loads((folder / "times.json").read_text())["Timestamps"]
        setup_us = json.loads((folder / "counters.json").read_text())["Pipeline Setup"]["total time"]
    milliseconds: Counter[int] = Counter()
    for stamp in stamps:
        milliseconds[stamp["Iteration"]] += stamp["Time for command [ms]"]
    return {"ms": float(np.median(list(milliseconds.values()))), "setup_seconds": setup_us / 1e6}
