"""Makes requests wait in the queue, so that a test decides which of them share a batch."""

from tests.support.served import adder
from tests.support.server import wait_until
from tests.support.streams import RawStream


def depth_is(server, count):
    wait_until(lambda: server.metric("vgf_queue_depth") == count, f"a queue of {count}")


def fill_device(server, channel, client):
    """Leaves the device with all the batches that it takes at once. Call during "slow-device"."""
    streams = [RawStream(channel, client.upload(adder(900 + i)).digest) for i in range(3)]
    before = server.faults.count("submits")
    for stream in streams:
        stream.run([0] * 4)
    wait_until(lambda: server.faults.count("submits") >= before + 3)
    return streams
