"""A stateful stream: outputs that come back as the next request's inputs without leaving the device."""

from collections.abc import Mapping

import numpy as np

from vgfserve.serving.content import Header, Layout
from vgfserve.serving.errors import InvalidRequestError
from vgfserve.serving.lane import Lane
from vgfserve.serving.model import Model
from vgfserve.serving.request import Request
from vgfserve.serving.scheduler import Scheduler
from vgfserve.serving.settings import Settings


class State:
    """Has a lane of its own with a single session, so its requests run one at a time and in order."""

    def __init__(
        self, model: Model, feedback: Mapping[str, str], scheduler: Scheduler, settings: Settings
    ) -> None:
        """`feedback` maps input names to output names."""
        self.model = model
        self._feedback = dict(feedback)
        self._scheduler = scheduler
        self._settings = settings
        self._lane: Lane | None = None
        self._inputs = {spec.name: spec for spec in model.inputs}
        outputs = {spec.name: spec for spec in model.outputs}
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
                    f"cannot feed {output_name!r}, which is {np.dtype(source.dtype)}{list(source.shape)}, "
                    f"back as {input_name!r}, which is {np.dtype(target.dtype)}{list(target.shape)}"
                )

    def layout(self, headers: tuple[Header, ...], outputs: tuple[str, ...]) -> Layout:
        """As `Content.layout`, for a request that may leave the fed inputs out."""
        lane = self._lane if self._lane and not self._lane.closed else None
        shapes = dict(lane.shapes) if lane else {}
        given = {header[0] for header in headers}
        fed = tuple(
            (name, self._inputs[name].dtype, shapes.get(name, self._inputs[name].shape))
            for name in self._feedback
            if name not in given
        )
        for name, _, shape in fed:
            if -1 in shape:
                raise InvalidRequestError(
                    f"input {name!r} has a dynamic shape, so the first request must give it"
                )
        layout = self.model.content.layout(headers + fed, outputs, self._settings, len(headers))
        if layout.has_batch_axis:
            raise InvalidRequestError(
                "a stateful stream takes no batch axis; open a stream for each sequence"
            )
        if lane and layout.shapes != lane.shapes:
            raise InvalidRequestError(f"a stateful stream keeps its shapes: expected {shapes}")
        return layout

    def submit(self, request: Request) -> None:
        if self._lane is None or self._lane.closed:  # closed if it failed to load
            self._lane = self._scheduler.cache.lane(self.model.content, request.layout.shapes, self)
            self._lane.feedback = self._feedback
            self._lane.holds += 1
        self._scheduler.submit(request, self._lane)

    def close(self) -> None:
        if self._lane:
            self._lane.holds -= 1
            self._lane.abandoned = True
            self._scheduler.cache.discard(self._lane)
