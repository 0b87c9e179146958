from tests.support.stand_in import stand_in, stand_in_client  # noqa: F401
