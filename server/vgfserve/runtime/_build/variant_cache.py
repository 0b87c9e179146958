"""What the sessions of one compiled execution share: its choices, and the variants built from them."""

import os
import threading
from collections import OrderedDict

from vgfserve.compiler import Options
from vgfserve.gpu.device import Scope, temporary
from vgfserve.runtime._build.choices import Choices, Draft
from vgfserve.runtime._build.shapes import InputShapes, input_shapes_of
from vgfserve.runtime._build.variants import Variant, VariantBuilder
from vgfserve.runtime._context.open_device import OpenDevice
from vgfserve.runtime._errors import UsageError, integers
from vgfserve.runtime._workload.model import Method
from vgfserve.runtime._workload.resources import Shape

VERIFY_VARIABLE = "VGF_TEST_VERIFY_IR"  # a variable, so that it reaches servers and their compile workers


class VariantCache:
    """Thread-safe. One variant is built at a time, and those that are cached stay usable meanwhile.

    Until a build succeeds, each attempt freezes the drafts anew. The choices of the first that does are then
    `fixed` for good.
    """

    def __init__(
        self,
        scope: Scope,
        opened: OpenDevice,
        method: Method,
        builder: VariantBuilder,
        draft: Draft,
        *,
        batchable: bool,
        max_shapes: int,
    ) -> None:
        self.method = method
        self.builder = builder
        self.compiler_options = Options(verify=os.environ.get(VERIFY_VARIABLE) == "1")
        self.fixed: Choices | None = None
        self._scope = scope
        self._opened = opened
        self._draft = draft
        self._batchable = batchable
        self._max_shapes = max_shapes
        self._variants: OrderedDict[tuple[Shape, ...], dict[int, Variant]] = OrderedDict()
        self._lock = threading.Lock()
        self._build_lock = threading.Lock()
        scope.defer(self.clear)

    def choices(self, session: Draft | None = None) -> Choices:
        """What a build for this session would use. With no session, nothing can contradict them."""
        fixed = self.fixed
        if fixed is None:
            return Choices.freeze(self.method, self._draft, session or Draft(), self.compiler_options)
        if session is not None:
            fixed.check_serves(session)
        return fixed

    def has(self, batch: int, input_shapes: InputShapes) -> bool:
        return batch in self._variants.get(input_shapes_of(self.method, input_shapes), ())

    def get(self, holder: Scope, session: Draft | None, batch: int, input_shapes: InputShapes) -> Variant:
        """A variant, built unless it is cached, that lives at least as long as `holder`."""
        batch, shapes = self._checked_batch(batch), input_shapes_of(self.method, input_shapes)
        if variant := self._cached(holder, session, batch, shapes):
            return variant
        with self._build_lock:
            return self._cached(holder, session, batch, shapes) or self._build(holder, session, batch, shapes)

    def clear(self) -> None:
        self._trim(0)

    def _checked_batch(self, batch: int) -> int:
        [batch] = integers([batch], "the batch size")
        if batch < 1 or (batch > 1 and not self._batchable):
            allowed = (
                "at least 1" if self._batchable else "1 for this workload and back end; run its rows in turn"
            )
            raise UsageError(f"the batch size is {batch}, but must be {allowed}")
        return batch

    def _cached(
        self, holder: Scope, session: Draft | None, batch: int, shapes: tuple[Shape, ...]
    ) -> Variant | None:
        with self._lock:
            variant = self._variants.get(shapes, {}).get(batch)
            if variant:
                if session is not None:
                    variant.choices.check_serves(session)
                self._variants.move_to_end(shapes)
                holder.hold(variant.scope)
            return variant

    def _build(self, holder: Scope, session: Draft | None, batch: int, shapes: tuple[Shape, ...]) -> Variant:
        with temporary(holder.device) as while_building:
            if not while_building.hold(self._scope):
                raise UsageError("this CompiledExecution is closed; create another")
            choices = self.choices(session)
            with self._opened.building() as scope:
                variant = self.builder.build(scope, self.method, choices, batch, shapes)
                holder.hold(scope)
                with self._lock:
                    self.fixed = choices
                    self._variants.setdefault(shapes, {})[batch] = variant
                    self._variants.move_to_end(shapes)
                self._trim(self._max_shapes)
        return variant

    def _trim(self, keep: int) -> None:
        with self._lock:
            dropped = [self._variants.popitem(last=False)[1] for _ in range(len(self._variants) - keep)]
        for variants in dropped:
            for variant in variants.values():
                variant.scope.release()
