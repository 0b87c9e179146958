from tests.support.served import cpu_only, live, live_channel, live_client  # noqa: F401
