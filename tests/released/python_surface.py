"""The surface of Python modules: everything that can be reached from their `__all__`."""

import ast
import dataclasses
import enum
import functools
import inspect
import sys

from tests.released.surface import Surface

_PROTOCOLS = {
    f"__{name}__"
    for name in (
        "enter",
        "exit",
        "aenter",
        "aexit",
        "iter",
        "len",
        "getitem",
        "contains",
        "call",
        "str",
        "eq",
    )
}


def python_surface(*modules):
    surface = Surface()
    exported = {f"{each.__name__}.{name}": getattr(each, name) for each in modules for name in each.__all__}
    packages = {module.__name__.partition(".")[0] for module in modules}
    for path, value in exported.items():
        surface.offer(path)
        if inspect.isclass(value):
            own = [base for base in value.__mro__ if base.__module__.partition(".")[0] in packages]
            _add_bases(surface, path, value, own, exported)
            _add_class(surface, path, value, own)
        elif callable(value):
            _add_function(surface, path, value)
        else:
            surface.offer(path, f"equals {value!r}")
    return surface


def _add_bases(surface, path, cls, own, exported):
    """Those that `except` and `isinstance` can name: the public ones, and other libraries'."""
    public = [name for name, value in exported.items() if any(value is base for base in cls.__mro__[1:])]
    foreign = [base.__name__ for base in cls.__mro__ if base not in own]
    surface.offer(path, *(f"derives from {name}" for name in public + foreign))


def _add_class(surface, path, cls, own):
    if issubclass(cls, enum.Enum):
        for name, member in cls.__members__.items():
            surface.offer(f"{path}.{name}", f"equals {member.value!r}")
    else:
        _add_constructor(surface, path, cls)
    if cls.__hash__:
        surface.offer(path, "is hashable")
    if dataclasses.is_dataclass(cls):
        for field in dataclasses.fields(cls):
            if not field.name.startswith("_"):
                surface.offer(f"{path}.{field.name}", "is a dataclass field")
    for name in getattr(cls, "_fields", ()):
        surface.demand(path, f"unpacks into {name}")
    for name in {name for base in own for name in _member_names(base)}:
        if name in _PROTOCOLS:
            surface.offer(f"{path}.{name}")
        elif not name.startswith("_"):
            _add_member(surface, f"{path}.{name}", cls, name)


def _add_constructor(surface, path, cls):
    # One that says "Use `Session.stage`." is the library's own, and takes its private types.
    if (cls.__init__.__doc__ or "").startswith("Use "):
        return
    if inspect.isfunction(cls.__init__) or inspect.isfunction(cls.__new__):
        _add_parameters(surface, f"{path}()", inspect.signature(cls).parameters.values())
    else:
        surface.offer(f"{path}()")


def _add_member(surface, path, cls, name):
    member = inspect.getattr_static(cls, name, None)
    if isinstance(member, classmethod | staticmethod):
        surface.offer(path, "can be called on the class")
        _add_function(surface, path, getattr(cls, name))
    elif inspect.isfunction(member):
        _add_function(surface, path, member, skipped=1)
    else:
        surface.offer(path, "is an attribute")  # or a property, which reads the same


def _add_function(surface, path, function, skipped=0):
    surface.offer(path, "is awaited" if inspect.iscoroutinefunction(function) else "is a plain function")
    _add_parameters(surface, f"{path}()", list(inspect.signature(function).parameters.values())[skipped:])


def _add_parameters(surface, call, parameters):
    surface.offer(call)
    for position, each in enumerate(parameters):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            surface.offer(call, f"takes {each.kind.description} arguments")
            continue
        if each.default is each.empty:
            surface.demand(call, f"requires {each.name}")
        if each.name.startswith("_"):
            continue
        if each.default is not each.empty:
            surface.offer(call, f"defaults {each.name} to {each.default!r}")
        if each.kind is not each.KEYWORD_ONLY:
            surface.offer(call, f"takes {each.name} at position {position}")
        if each.kind is not each.POSITIONAL_ONLY:
            surface.offer(call, f"takes {each.name} by keyword")


def _member_names(cls):
    """What methods set on `self` is read from the source, since making an instance may need a device."""
    assigned = {
        node.attr
        for definition in _syntax(sys.modules[cls.__module__]).body
        if isinstance(definition, ast.ClassDef) and definition.name == cls.__name__
        for node in ast.walk(definition)
        if isinstance(node, ast.Attribute)
        and isinstance(node.ctx, ast.Store)
        and ast.unparse(node.value) == "self"
    }
    return {*vars(cls), *inspect.get_annotations(cls), *assigned}


@functools.cache
def _syntax(module):
    return ast.parse(inspect.getsource(module))
