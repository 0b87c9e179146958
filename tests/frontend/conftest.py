import pytest

from tests.support.stand_in import NO_DRIVER, stand_in, stand_in_channel, stand_in_client  # noqa: F401


@pytest.fixture(autouse=True)
def no_driver(monkeypatch):
    """Nothing here may need a device."""
    for name, value in NO_DRIVER.items():
        monkeypatch.setenv(name, value)
