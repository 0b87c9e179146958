"""The archive that holds a family's exported cases, and the digests that tie it to their source.

Both the tests and the exporter import this, so it needs neither PyTorch nor the product.
"""

import ast
import hashlib
import io
import json
import lzma
import tarfile
from dataclasses import dataclass
from pathlib import Path

import ml_dtypes  # noqa: F401 - teaches NumPy the name bfloat16
import numpy as np

SOURCES = Path(__file__).parent / "cases"
ARCHIVES = Path(__file__).parent / "archives"
KERNELS = Path(__file__).parent / "kernels.txt"  # ExecuTorch's own, as the exporter last listed them
_SIDES = ("arguments", "results")


@dataclass(frozen=True)
class Call:
    method: str
    arguments: tuple[np.ndarray, ...]
    results: tuple[np.ndarray, ...]  # PyTorch's
    fails: str | None  # words of the error that it gets in place of results


@dataclass(frozen=True)
class Case:
    program: bytes  # the .pte file
    calls: tuple[Call, ...]
    has_state: bool  # if so, each call continues from the one before
    tolerance: float | None
    refused: str | None  # words of the error that the program gets
    source_digest: str


def families():
    return sorted(path.stem for path in SOURCES.glob("*.py"))


def source_digests(family):
    """For each case, a digest of its definition and of those that it uses, without comments or layout."""
    definitions, cases = {}, []
    for statement in ast.parse((SOURCES / f"{family}.py").read_text()).body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            definitions[statement.name] = statement
            if any(ast.unparse(each).startswith("case(") for each in statement.decorator_list):
                cases.append(statement.name)
        elif isinstance(statement, ast.Assign):
            definitions |= {name: statement for target in statement.targets for name in _names(target)}

    def digest(case):
        used = [case]
        for name in used:
            used += sorted(_names(definitions[name]).intersection(definitions).difference(used))
        text = "\n".join(ast.unparse(definitions[name]) for name in used)
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    return {case: digest(case) for case in cases}


def _names(tree):
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def write_archive(family, cases):
    """The same cases always give the same bytes."""
    files = {}

    def add_arrays(prefix, arrays):
        files.update({f"{prefix}_{i}": array.tobytes() for i, array in enumerate(arrays)})
        return [[array.dtype.name, array.shape] for array in arrays]

    for name, case in cases.items():
        facts = vars(case) | {"calls": []}
        files[f"{name}/model.pte"] = facts.pop("program")
        for step, call in enumerate(case.calls):
            sides = {side: add_arrays(f"{name}/{step}_{side}", getattr(call, side)) for side in _SIDES}
            facts["calls"].append(vars(call) | sides)
        files[f"{name}/case.json"] = json.dumps(facts).encode()

    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for path, data in files.items():
            member = tarfile.TarInfo(path)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    ARCHIVES.mkdir(exist_ok=True)
    _path(family).write_bytes(lzma.compress(packed.getvalue()))


def read_archive(family):
    """The cases by name; none if the family has not been exported."""
    if not _path(family).exists():
        return {}
    with tarfile.open(_path(family)) as archive:
        files = {member.name: archive.extractfile(member).read() for member in archive}

    def read_arrays(prefix, types):
        return tuple(
            np.frombuffer(files[f"{prefix}_{i}"], dtype).reshape(shape)
            for i, (dtype, shape) in enumerate(types)
        )

    def read_case(name):
        facts = json.loads(files[f"{name}/case.json"])
        calls = tuple(
            Call(**call | {side: read_arrays(f"{name}/{step}_{side}", call[side]) for side in _SIDES})
            for step, call in enumerate(facts.pop("calls"))
        )
        return Case(files[f"{name}/model.pte"], calls, **facts)

    return {name: read_case(name) for name in dict.fromkeys(path.partition("/")[0] for path in files)}


def _path(family):
    return ARCHIVES / f"{family}.tar.xz"
