from tests.support.devices import context  # noqa: F401
