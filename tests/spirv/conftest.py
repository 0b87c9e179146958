from tests.support.devices import context, glslang  # noqa: F401
