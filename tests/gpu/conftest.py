from tests.support.devices import context, cpu_context  # noqa: F401
