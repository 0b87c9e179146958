"""Keeps programs in a disk cache. The key covers the compiler's source, so the format needs no version."""

import base64
import functools
import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple, replace
from pathlib import Path

from vgfserve.compiler.cache import DiskCache
from vgfserve.compiler.module import GraphModule
from vgfserve.compiler.options import Options
from vgfserve.compiler.program import Binding, Constant, Dispatch, Kernel, Program, Space
from vgfserve.compiler.target import Target

_BUNDLED_BYTES = 1 << 16  # larger constants get an entry each, and the others share one


@functools.cache
def _source_digest() -> str:
    digest = hashlib.sha256()
    for package in "compiler", "spirv", "vgf", "pte":
        for path in sorted((Path(__file__).parents[1] / package).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def program_key(
    module: GraphModule, input_shapes: Sequence[Sequence[int]], target: Target, options: Options
) -> str:
    shapes = [[int(size) for size in shape] for shape in input_shapes]
    return repr(("program", _source_digest(), module.digest, shapes, target, options))


def cached_program(cache: DiskCache, module: GraphModule, key: str, build: Callable[[], Program]) -> Program:
    """The program under `key`, built and saved if there is none. Its constants stay on disk until read."""
    record = cache.get(key)
    if record is not None:
        return _decode(record, _StoredConstants(cache, build))
    with _shared_facts(cache, module):
        program = build()
    stored = _StoredConstants(cache, lambda: program)
    stored.save(program.constants)
    cache.put(key, _encode(program))
    return replace(
        program, constants=stored.constants((each.digest, each.size) for each in program.constants)
    )


@contextmanager
def _shared_facts(cache: DiskCache, module: GraphModule) -> Iterator[None]:
    """What any process has learnt about the model's weights spares the others from packing them again."""
    key = repr(("facts", _source_digest(), module.digest))
    saved = {
        (constant, name): tuple(value) if isinstance(value, list) else value
        for constant, name, value in json.loads(cache.get(key) or b"[]")
    }
    module.facts.update(saved)
    yield
    # JSON would lose a NaN's sign and payload.
    facts = [(*subject, value) for subject, value in module.facts.copy().items() if value == value]
    if len(facts) > len(saved):
        cache.put(key, json.dumps(facts).encode())


def _entries(constants: Iterable[Constant]) -> dict[str, list[Constant]]:
    """The constants of each entry. Entries are named by their contents, so programs share them."""
    ordered = sorted(constants, key=lambda constant: constant.digest)
    entries = [[constant] for constant in ordered if constant.size > _BUNDLED_BYTES]
    entries.append([constant for constant in ordered if constant.size <= _BUNDLED_BYTES])
    return {" ".join(constant.digest for constant in entry): entry for entry in entries if entry}


def _join(constants: Sequence[Constant]) -> bytes | memoryview:
    return constants[0].read() if len(constants) == 1 else b"".join(each.read() for each in constants)


class _StoredConstants:
    """Reads a program's constants on demand. Those of a lost entry come from building the program."""

    def __init__(self, cache: DiskCache, build: Callable[[], Program]) -> None:
        self._cache = cache
        self._build = functools.cache(build)
        self._places: dict[str, tuple[str, int, int]] = {}  # by digest: the entry, an offset and a size
        self._bundles: dict[str, bytes | memoryview] = {}  # by entry; large constants are not kept

    def save(self, constants: Iterable[Constant]) -> None:
        for name, members in _entries(constants).items():
            if members[0].size <= _BUNDLED_BYTES:
                self._bundle(name)
            elif not self._cache.touch(name):  # it is not read just to check it; its next reader does that
                self._cache.put(name, _join(members))

    def constants(self, listed: Iterable[tuple[str, int]]) -> tuple[Constant, ...]:
        constants = tuple(
            Constant(digest, size, functools.partial(self._read, digest)) for digest, size in listed
        )
        for name, members in _entries(constants).items():
            self._cache.touch(name)
            offset = 0
            for constant in members:
                self._places[constant.digest] = name, offset, constant.size
                offset += constant.size
        return constants

    def _read(self, digest: str) -> memoryview:
        name, offset, size = self._places[digest]
        data = self._bundle(name) if size <= _BUNDLED_BYTES else self._load(name)
        return memoryview(data)[offset : offset + size]

    def _bundle(self, name: str) -> bytes | memoryview:
        if name not in self._bundles:
            self._bundles[name] = self._load(name)
        return self._bundles[name]

    def _load(self, name: str) -> bytes | memoryview:
        return self._cache.get(name) or self._rebuild(name)

    def _rebuild(self, name: str) -> bytes | memoryview:
        data = _join(_entries(self._build().constants)[name])
        self._cache.put(name, data)
        return data


def _encode(program: Program) -> bytes:
    record = (
        program.batch,
        [
            (base64.b64encode(each.spirv).decode(), each.binding_count, each.subgroup_size)
            for each in program.kernels
        ],
        [astuple(dispatch) for dispatch in program.dispatches],
        [(constant.digest, constant.size) for constant in program.constants],
        (program.scratch_sizes, program.input_sizes, program.output_sizes),
        program.output_shapes,
    )
    return json.dumps(record).encode()


def _decode(record: bytes, stored: _StoredConstants) -> Program:
    batch, kernels, dispatches, constants, (scratch, inputs, outputs), shapes = json.loads(record)
    return Program(
        batch,
        tuple(Kernel(base64.b64decode(text), *rest) for text, *rest in kernels),
        tuple(
            Dispatch(
                name,
                path,
                detail,
                tuple(operators),
                kernel,
                tuple(grid),
                tuple(Binding(Space(space), *rest) for space, *rest in bindings),
                barrier,
                work,
            )
            for name, path, detail, operators, kernel, grid, bindings, barrier, work in dispatches
        ),
        stored.constants(constants),
        tuple(scratch),
        tuple(inputs),
        tuple(outputs),
        tuple(map(tuple, shapes)),
    )
