"""What the sessions of one compiled execution share: its choices, and the variants built from them."""

import os
import threading
from collections import OrderedDict
from collections.abc import Iterable, Mapping

from vgfserve.compiler import Options, Precision
from vgfserve.gpu.device import Scope, temporary
from vgfserve.runtime._build.choices import Choices, Draft
from vgfserve.runtime._build.shapes import InputShapes, input_shapes_of
from vgfserve.runtime._build.variants import Variant, VariantBuilder
from vgfserve.runtime._context.open_device import OpenDevice
from vgfserve.runtime._errors import UsageError, integers
from vgfserve.runtime._workload.model import Definition, Method
from vgfserve.runtime._workload.resources import Shape

VERIFY_VARIABLE = "VGF_TEST_VERIFY_IR"  # a variable, so that it reaches servers and their compile workers

_Key = tuple[Definition, tuple[Shape, ...]]  # a method, and the shapes of its arguments


class VariantCache:
    """Thread-safe. One variant is built at a time, and those that are cached stay usable meanwhile.

    Until a build succeeds, each attempt freezes the drafts anew. The choices of the first that does are then
    `fixed` for good.
    """

    def __init__(
        self,
        scope: Scope,
        opened: OpenDevice,
        default: Definition | None,
        builder: VariantBuilder,
        draft: Draft,
        *,
        backend: str,
        max_shapes: int,
    ) -> None:
        self.builder = builder
        self.compiler_options = Options(
            precision=Precision(builder.options.precision), verify=os.environ.get(VERIFY_VARIABLE) == "1"
        )
        self.fixed: Choices | None = None
        self._scope = scope
        self._opened = opened
        self._default = default
        self._draft = draft
        self._backend = backend
        self._max_shapes = max_shapes
        self._variants: OrderedDict[_Key, dict[int, Variant]] = OrderedDict()
        self._lock = threading.Lock()
        self._build_lock = threading.Lock()
        scope.defer(self.clear)

    def choices(self, session: Draft | None = None) -> Choices:
        """What a build for this session would use. With no session, nothing can contradict them."""
        fixed = self.fixed
        if fixed is None:
            return Choices.freeze(self._default, self._draft, session or Draft(), self.compiler_options)
        if session is not None:
            fixed.check_serves(session)
        return fixed

    def has(self, method: Definition, batch: int, input_shapes: InputShapes) -> bool:
        return batch in self._variants.get((method, input_shapes_of(method, input_shapes)), ())

    def get(
        self, holder: Scope, session: Draft | None, method: Definition, batch: int, input_shapes: InputShapes
    ) -> Variant:
        """A variant, built unless it is cached, that lives at least as long as `holder`."""
        batch, key = self._checked_batch(method, batch), (method, input_shapes_of(method, input_shapes))
        if variant := self._cached(holder, session, batch, key):
            return variant
        with self._build_lock:
            return self._cached(holder, session, batch, key) or self._build(holder, session, batch, key)

    def largest_batch(self, method: Definition) -> int | None:
        """None if only memory limits it. In a model with state, the method is lowered to find out."""
        if not method.is_batchable(self._backend):
            return 1
        pool = None if isinstance(method, Method) else self.builder.state_pool()
        return pool.layout.capacity if pool and self.builder.lower(method).uses_state else None

    def forget(self, method: Definition, batch: int, input_shapes: InputShapes) -> None:
        with self._lock:
            variant = self._variants.get((method, input_shapes_of(method, input_shapes)), {}).pop(batch, None)
        if variant:
            variant.scope.release()

    def clear(self) -> None:
        with self._lock:
            dropped, self._variants = list(self._variants.values()), OrderedDict()
        _release(dropped)
        self.builder.free_empty_slabs()

    def _checked_batch(self, method: Definition, batch: int) -> int:
        [batch] = integers([batch], "the batch size")
        batchable = method.is_batchable(self._backend)
        if batch < 1 or (batch > 1 and not batchable):
            allowed = "at least 1" if batchable else "1 for this workload and back end; run its rows in turn"
            raise UsageError(f"the batch size is {batch}, but must be {allowed}")
        return batch

    def _cached(self, holder: Scope, session: Draft | None, batch: int, key: _Key) -> Variant | None:
        with self._lock:
            variant = self._variants.get(key, {}).get(batch)
            if variant:
                if session is not None:
                    variant.choices.check_serves(session)
                self._variants.move_to_end(key)
                holder.hold(variant.scope)
            return variant

    def _build(self, holder: Scope, session: Draft | None, batch: int, key: _Key) -> Variant:
        with temporary(holder.device) as while_building:
            if not while_building.hold(self._scope):
                raise UsageError("this CompiledExecution is closed; create another")
            choices, (method, shapes) = self.choices(session), key
            with self._opened.building() as scope:
                variant = self.builder.build(scope, method, choices, batch, shapes)
                holder.hold(scope)
                with self._lock:
                    self.fixed = choices
                    self._variants.setdefault(key, {})[batch] = variant
                    self._variants.move_to_end(key)
                    excess = [each for each in self._variants if each[0] is method][: -self._max_shapes]
                    dropped = [self._variants.pop(each) for each in excess]
                _release(dropped)
        return variant


def _release(dropped: Iterable[Mapping[int, Variant]]) -> None:
    for variants in dropped:
        for variant in variants.values():
            variant.scope.release()
