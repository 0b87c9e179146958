"""Translates what a KServe request announces, by Triton's habits, into a layout."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from vgfserve.errors import InvalidRequestError
from vgfserve.frontend.layouts import Layouts
from vgfserve.protocol.models import Method, Model
from vgfserve.protocol.requests import Layout
from vgfserve.protocol.tensors import Header
from vgfserve.signatures import Shape, check_inputs, check_names, describe, fits

from .interfaces import Interface, interface_for
from .tensors import input_dtype

_REMEMBERED = 1024

Announced: TypeAlias = tuple[str, str, Shape]  # an input's name, datatype and shape


class Plan(NamedTuple):
    model: Model
    interface: Interface
    headers: tuple[Header, ...]  # the inputs as the client gave them
    layout: Layout
    outputs: tuple[str, ...]  # the client's name for each of the layout's
    is_stacked: bool  # the batch lies along the leading 1 with which the model was exported

    def shape_of(self, result: Header) -> Shape:
        """As the client expects it. An output with no leading 1 to stack along gains an axis."""
        shape = result.shape
        return (shape[0], *shape[2:]) if self.is_stacked and shape[1:2] == (1,) else shape

    def labels_of(self, result: Header) -> Sequence[str]:
        config = self.model.config
        own = config.labels.get(result.name) if self.interface.method_name == config.method else None
        return own or config.labels.get("", ())


class Plans:
    """Like requests follow each other, so each kind's plan is remembered."""

    def __init__(self, layouts: Layouts) -> None:
        self._layouts = layouts
        self._known: dict[object, Plan] = {}

    def find(
        self, model: Model, method: str, inputs: tuple[Announced, ...], outputs: tuple[str, ...]
    ) -> Plan:
        key = id(model), method, inputs, outputs  # its plan keeps the model, so no other gets that id
        plan = self._known.get(key)
        if plan is None:
            plan = self._make(model, method, inputs, outputs)
            if len(self._known) >= _REMEMBERED:
                self._known.clear()
            self._known[key] = plan
        return plan

    def _make(self, model: Model, name: str, inputs: tuple[Announced, ...], outputs: tuple[str, ...]) -> Plan:
        interface = interface_for(model, name, [name for name, _, _ in inputs], outputs)
        method, config = interface.method, model.config
        if len(inputs) > len(method.inputs):
            raise InvalidRequestError(f"got {len(inputs)} inputs; expected {list(interface.own_inputs)}")
        headers = tuple(Header(name, input_dtype(method, name, kind), shape) for name, kind, shape in inputs)
        has_own_axis = any(spec.shape[:1] == (-1,) for spec in method.inputs)  # which takes a batch as it is
        stacked = _stacked(headers, method, always=config.first_axis_is_batch and not has_own_axis)
        _check(stacked or headers, method)
        check_names(outputs, method.outputs, "output", InvalidRequestError, complete=False)
        own = tuple(each._replace(name=interface.own_inputs[each.name]) for each in stacked or headers)
        outputs = outputs or tuple(interface.own_outputs)
        own_outputs = tuple(interface.own_outputs[name] for name in outputs)
        layout = self._layouts.check(model, own, own_outputs, method=interface.method_name)
        rows = (
            max([layout.rows, *headers[0].shape[:1]])
            if config.first_axis_is_batch and headers
            else layout.rows
        )
        if config.max_batch_size and rows > config.max_batch_size:
            raise InvalidRequestError(
                f"the batch has {rows} rows, and the model's batch size must be <= "
                f"{config.max_batch_size} (max_batch_size, in its configuration)"
            )
        return Plan(model, interface, headers, layout, outputs, bool(stacked))


def _stacked(headers: tuple[Header, ...], method: Method, *, always: bool) -> tuple[Header, ...]:
    """Reads [N, ...] as N rows of [1, ...], which have the same bytes. Empty if nothing needs that."""
    declared = {spec.name: spec for spec in method.inputs}
    rows: list[Header] = []
    for header in headers:
        spec, shape = declared.get(header.name), header.shape
        is_stack = spec and spec.dtype == header.dtype and spec.shape[:1] == (1,) and shape[:1] > (0,)
        if spec and is_stack and fits(shape[1:], spec.shape[1:]):
            header = header._replace(shape=(shape[0], 1, *shape[1:]))
        rows.append(header)
    fits_already = all(
        each.name not in declared or fits(each.shape, declared[each.name].shape) for each in headers
    )
    return () if tuple(rows) == headers or (fits_already and not always) else tuple(rows)


def _check(headers: tuple[Header, ...], method: Method) -> None:
    """Before the layout's own checks, so that the message has the client's names."""
    given = {header.name: header for header in headers}
    if len(given) < len(headers):
        twice = next(each.name for each in headers if given[each.name] is not each)
        raise InvalidRequestError(f"input {twice[:80]!r} is given twice")
    try:
        check_inputs(given, method.inputs, InvalidRequestError)
    except InvalidRequestError:
        for name, dtype, shape in headers:
            if shape[:1] == (0,):
                raise InvalidRequestError(
                    f"input {name[:80]!r} is {describe(dtype, shape[:32])}, an empty batch; "
                    "send one row or more"
                ) from None
        raise
