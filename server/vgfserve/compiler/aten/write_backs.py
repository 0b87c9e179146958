"""The copies with which a method ends. They store the new values of its state and changed arguments."""

from vgfserve import pte

_COPY = "aten::copy_."


def write_backs(method: pte.Method) -> list[pte.KernelCall]:
    """The first argument of each is its destination, and the second its source."""
    found = []
    for each in reversed(method.instructions):
        if not (isinstance(each, pte.KernelCall) and each.operator == _COPY and len(each.arguments) == 4):
            break
        found.append(each)
    return found[::-1]
