"""Checks what a request announces against its model, before any of its bytes are looked at."""

from collections.abc import Mapping
from dataclasses import replace

from vgfserve.errors import InvalidRequestError
from vgfserve.frontend.engines import Engines
from vgfserve.protocol.models import RUN, Executable, Method, Model
from vgfserve.protocol.requests import Layout
from vgfserve.protocol.settings import Settings
from vgfserve.protocol.tensors import Header
from vgfserve.signatures import Shape, argument_fault, check_inputs, describe_signature, executable_key

_REMEMBERED = 4096  # clients choose the shapes of a dynamic model, so what is kept by shape needs a bound
MAX_RANK = 64  # NumPy's


class Layouts:
    """Like requests follow each other, so what was found of each kind is remembered."""

    def __init__(self, engines: Engines, settings: Settings) -> None:
        self._engines = engines
        self._settings = settings
        self._checked: dict[object, Layout] = {}
        self._sized: dict[tuple[str, str, Layout], Layout] = {}

    def check(
        self,
        model: Model,
        headers: tuple[Header, ...],
        outputs: tuple[str, ...],
        sent: int | None = None,
        method: str = RUN,
    ) -> Layout:
        """No outputs means all. If `sent` is given, only that many of the headers come with data."""
        key = model.id.digest, method, headers, outputs, sent
        layout = self._checked.get(key)
        if layout is None:
            layout = self._check(model.description.method(method), headers, outputs, sent)
            if len(self._checked) >= _REMEMBERED:
                self._checked.clear()
            if len(outputs) <= len(layout.outputs):  # else it repeats names, perhaps very often
                self._checked[key] = layout
        return layout

    async def with_output_shapes(self, model: Model, method: str, layout: Layout) -> Layout:
        """For a layout that is not sized. Only an engine can work out a dynamic output's shape."""
        digest, _, _ = key = model.id.digest, method, layout
        if key not in self._sized:
            found: Mapping[str, Shape] = await self._engines.ask(
                digest, "output_shapes", digest, method, layout.shapes
            )
            axis = (layout.rows,) if layout.has_batch_axis else ()
            results = tuple(each._replace(shape=axis + found[each.name]) for each in layout.results)
            output_bytes = self._total({each.name: each.size for each in results})
            if len(self._sized) >= _REMEMBERED:
                self._sized.clear()
            self._sized[key] = replace(layout, results=results, output_bytes=output_bytes, is_sized=True)
        return self._sized[key]

    def _check(
        self, method: Method, headers: tuple[Header, ...], outputs: tuple[str, ...], sent: int | None
    ) -> Layout:
        given: dict[str, Header] = {}
        for header in headers:
            name, shape = header.name, header.shape
            if name in given:
                raise InvalidRequestError(f"input {name[:80]!r} is given twice")
            if len(shape) > MAX_RANK or min(shape, default=0) < 0 or header.size >= 1 << 63:
                raise InvalidRequestError(f"input {name[:80]!r} has the impossible shape {list(shape[:32])}")
            given[name] = header
        batch, shapes = check_inputs(given, method.inputs, InvalidRequestError)
        rows, axis = batch or 1, () if batch is None else (batch,)

        known = {spec.name: spec for spec in method.outputs}
        if unknown := [name for name in outputs if name not in known]:
            raise InvalidRequestError(
                f"there is no output {unknown[0][:80]!r}; expected any of {list(known)}"
            )
        wanted = tuple(dict.fromkeys(outputs or known))
        input_sizes = {header.name: header.size for header in headers[:sent]}
        is_dynamic = any(-1 in spec.shape for spec in method.inputs)
        return Layout(
            inputs=tuple((name, size // rows) for name, size in input_sizes.items()),
            outputs=wanted,
            results=tuple(Header(name, known[name].dtype, axis + known[name].shape) for name in wanted),
            rows=rows,
            has_batch_axis=batch is not None,
            shapes=tuple(shapes.items()) if is_dynamic else (),
            input_bytes=self._total(input_sizes),
            output_bytes=self._total({name: rows * known[name].static_bytes for name in wanted}),
            is_sized=not any(-1 in known[name].shape for name in wanted),
        )

    def _total(self, sizes: Mapping[str, int]) -> int:
        for name, size in sizes.items():
            self._settings.check_tensor(name, size)
        return sum(sizes.values())


def name_arguments(
    model: Model, name: str, arguments: tuple[Header, ...], *, in_sequence: bool
) -> tuple[Header, ...]:
    """A call's arguments, checked by position, under the names of the method's inputs."""
    method = model.description.method(name)
    if fault := argument_fault(arguments, method.inputs, may_batch=not in_sequence):
        signature = describe_signature(name, method.inputs, method.outputs)
        raise InvalidRequestError(f"{fault}; the method is {signature}")
    named = []
    for position, (given, spec) in enumerate(zip(arguments, method.inputs, strict=True)):
        if given.name not in ("", spec.name):
            raise InvalidRequestError(
                f"arguments go by position, and argument {position} is {spec.name!r}, not {given.name[:80]!r}"
            )
        named.append(Header(spec.name, given.dtype, given.shape))
    return tuple(named)


def check_push_constants(method: Method, payloads: Mapping[str, bytes]) -> dict[int, bytes] | None:
    """The payloads by executable index, once every executable has one of the size that it needs."""
    steps = method.executables
    if not payloads and not any(step.push_constant_bytes for step in steps):
        return None
    names = [step.name for step in steps]
    found: dict[int, bytes] = {}
    for text, payload in payloads.items():
        key = executable_key(text, names)
        matches = [index for index, name in enumerate(names) if key in (index, name)]
        if len(matches) > 1:
            raise InvalidRequestError(f"{len(matches)} executables are named {key!r}; give an index instead")
        if not matches:
            listed = ", ".join(map(repr, names))
            raise InvalidRequestError(f"there is no executable {key!r}; the workload has {listed or 'none'}")
        if matches[0] in found:
            raise InvalidRequestError(f"push constants for {steps[matches[0]]} are given twice")
        _check_payload(steps[matches[0]], payload)
        found[matches[0]] = payload
    for index, step in enumerate(steps):
        if index not in found:
            _check_payload(step, b"")
    return {index: payload for index, payload in found.items() if payload}


def _check_payload(step: Executable, payload: bytes) -> None:
    if len(payload) != step.push_constant_bytes:
        raise InvalidRequestError(
            f"{step} takes {step.push_constant_bytes} bytes of push constants, counting from "
            f"offset 0, but was given {len(payload)}"
        )
