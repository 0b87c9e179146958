"""A stateful stream: outputs that come back as the next request's inputs without leaving the device."""

from collections.abc import Mapping

from vgfserve.errors import InvalidRequestError
from vgfserve.frontend.layouts import Layouts
from vgfserve.protocol.models import RUN, Model
from vgfserve.protocol.requests import Layout
from vgfserve.protocol.tensors import Header, Shapes
from vgfserve.signatures import describe


class FeedbackSequence:
    """Checks the requests of a stream that has feedback."""

    def __init__(self, layouts: Layouts, model: Model, feedback: Mapping[str, str]) -> None:
        """`feedback` maps input names to output names."""
        self._layouts = layouts
        self._model = model
        self._feedback = dict(feedback)
        method = model.description.method(RUN)
        self._inputs = {spec.name: spec for spec in method.inputs}
        self._shapes: Shapes = ()
        self._has_run = False
        outputs = {spec.name: spec for spec in method.outputs}
        for input_name, output_name in self._feedback.items():
            target, source = self._inputs.get(input_name), outputs.get(output_name)
            if target is None or source is None:
                raise InvalidRequestError(
                    f"cannot feed {output_name[:80]!r} back as {input_name[:80]!r}: "
                    f"expected an input among {list(self._inputs)} and an output among {list(outputs)}"
                )
            fits = len(source.shape) == len(target.shape) and all(
                -1 in sizes or sizes[0] == sizes[1] for sizes in zip(source.shape, target.shape, strict=True)
            )
            if source.dtype != target.dtype or not fits:
                raise InvalidRequestError(
                    f"cannot feed {output_name!r}, which is {describe(source.dtype, source.shape)}, "
                    f"back as {input_name!r}, which is {describe(target.dtype, target.shape)}"
                )

    def layout(self, headers: tuple[Header, ...], outputs: tuple[str, ...]) -> Layout:
        """For a request that may leave the fed inputs out. They keep the shapes of the request before."""
        shapes, given = dict(self._shapes), {header.name for header in headers}
        fed = tuple(
            Header(name, self._inputs[name].dtype, shapes.get(name, self._inputs[name].shape))
            for name in self._feedback
            if name not in given
        )
        for name, _, shape in fed:
            if -1 in shape:
                raise InvalidRequestError(
                    f"input {name!r} has a dynamic shape, so the first request must give it"
                )
        layout = self._layouts.check(self._model, headers + fed, outputs, len(headers))
        if layout.has_batch_axis:
            raise InvalidRequestError(
                "a stateful stream takes no batch axis; open a stream for each sequence"
            )
        if shapes and layout.shapes != self._shapes:
            raise InvalidRequestError(f"a stateful stream keeps its shapes: expected {shapes}")
        return layout

    def submitted(self, layout: Layout) -> None:
        self._shapes = layout.shapes

    def answered(self, *, succeeded: bool, was_last: bool) -> None:
        """If every request so far has failed, their shapes may be why, so the next may bring others."""
        self._has_run |= succeeded
        if was_last and not self._has_run:
            self._shapes = ()
