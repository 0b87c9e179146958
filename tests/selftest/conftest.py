from tests.compiler.conftest import device  # noqa: F401
