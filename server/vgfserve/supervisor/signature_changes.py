"""How one version's signature differs from another's."""

from collections.abc import Iterator
from itertools import zip_longest

from vgfserve.protocol.models import FORWARD, RUN, Description, Method, Model
from vgfserve.protocol.tensors import TensorSpec
from vgfserve.signatures import describe

_MAX_LISTED = 5


def signature_change(old: Model, new: Description) -> str:
    """Empty if the methods and their tensors' names, types, shapes and order are the same."""
    before, after = old.description.methods, new.methods
    names = dict.fromkeys([*before, *after])
    is_plain = all(methods.get(RUN) == methods.get(FORWARD) for methods in (before, after))
    if is_plain:
        names.pop(RUN, None)
    changes: list[str] = []
    for name in names:
        subject = "what `run` runs" if name == RUN else f"method {name!r}"
        if name in before and name in after:
            where = "" if len(names) == 1 else f"in {subject}, "
            changes += [where + change for change in _tensor_changes(before[name], after[name])]
        else:
            changes.append(f"{subject} is {'gone' if name in before else 'new'}")
    if len(changes) > _MAX_LISTED:
        changes[_MAX_LISTED:] = [f"and {len(changes) - _MAX_LISTED} more"]
    return f"its signature differs from that of {old.id}: {'; '.join(changes)}" if changes else ""


def _tensor_changes(old: Method, new: Method) -> Iterator[str]:
    for side, before, after in (("input", old.inputs, new.inputs), ("output", old.outputs, new.outputs)):
        for position, (was, now) in enumerate(zip_longest(map(_text, before), map(_text, after))):
            if was != now:
                yield f"{side} {position} was {was or 'absent'}, and is {now or 'gone'}"


def _text(spec: TensorSpec) -> str:
    return f"{spec.name!r} {describe(spec.dtype, spec.shape)}"
