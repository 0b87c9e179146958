"""A case: a folder with a model, its input_<i>.npy, and its expected_<i>.npy.

With model.vgf, case.json names the "inputs" and "outputs", and may give "rtol" and "atol". With model.pte,
the files are the arguments and first results of `forward`, and a case.json for the tolerances is optional.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vgfserve.cli.arrays import load_arrays
from vgfserve.runtime import Workload

# For a case with no tolerances. It only tells nonsense from rounding, which costs an ill-conditioned
# network 10% in fp16; the error itself is reported.
_WRONG_ERROR = 0.25


@dataclass(frozen=True)
class Case:
    file: Path
    method: str | None  # None for what `run` runs
    input_files: list[str]
    inputs: dict[str, np.ndarray]
    expected: dict[str, np.ndarray]
    tolerances: tuple[float, float] | None  # relative and absolute, for each element

    @classmethod
    def load(cls, folder: Path) -> "Case":
        is_program = (folder / "model.pte").exists()
        has_facts = not is_program or (folder / "case.json").exists()
        facts = json.loads((folder / "case.json").read_text()) if has_facts else {}
        file = folder / ("model.pte" if is_program else "model.vgf")
        workload = Workload.from_vgf(file)
        if is_program:
            specs, results = workload.methods["forward"].arguments, workload.methods["forward"].results
            names = [spec.name for spec in specs]
            paths = {result.name: folder / f"expected_{i}.npy" for i, result in enumerate(results)}
            expected = {name: np.load(path) for name, path in paths.items() if path.exists()}
        else:
            specs, names = workload.inputs, facts["inputs"]
            files = [f"{name}={folder}/expected_{i}.npy" for i, name in enumerate(facts["outputs"])]
            expected = load_arrays(files, workload.outputs)
        if not expected:
            raise RuntimeError(f"{folder} has no expected_0.npy")
        inputs = [f"{name}={folder}/input_{i}.npy" for i, name in enumerate(names)]
        tolerances = (facts.get("rtol", 0), facts.get("atol", 0)) if has_facts else None
        method = "forward" if is_program else None
        return cls(file, method, inputs, load_arrays(inputs, specs), expected, tolerances)

    def batch(self, rows: int) -> dict[str, np.ndarray]:
        return {name: np.stack([array] * rows) for name, array in self.inputs.items()}

    def check(self, outputs: Mapping[str, np.ndarray]) -> float:
        """Raises if any row of a batch is wrong. Returns the largest relative L2 error of an output's row."""
        errors = []
        for name, expected in self.expected.items():
            wanted = expected.astype(np.float64).reshape(-1)
            rows = outputs[name].astype(np.float64).reshape(-1, wanted.size)
            errors.append(float(np.linalg.norm(rows - wanted, axis=1).max() / (np.linalg.norm(wanted) or 1)))
            if self.tolerances:
                is_right = np.allclose(rows, wanted, *self.tolerances, equal_nan=True)
            else:
                is_right = errors[-1] < _WRONG_ERROR
            if not is_right:
                raise RuntimeError(f"output {name!r} is wrong: its relative error is {errors[-1]:.2g}")
        return max(errors)
