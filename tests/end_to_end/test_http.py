"""KServe over HTTP, and sequences by id on both transports, against the real engine."""

import json

import numpy as np
import pytest

from tests.support.children import one_to_each_front_end
from tests.support.programs import assert_results, load_case
from tests.support.server import running_server
from tests.support.triton import TRANSPORTS, Triton


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    options = "--http-listen", "127.0.0.1:0", "--front-ends", 2
    with running_server(tmp_path_factory.mktemp("http"), *options) as server:
        yield server


def interleave(server, transport, program, calls, tolerance):
    """Two sequences make the same calls, one a step behind. Each goes through the front ends in turn."""

    def connect():
        client = Triton(server, transport)
        assert client.is_server_live()
        return client

    with server.client() as own:
        model = own.upload(program).digest
    steps = sorted((step + lag, lag, step) for lag in (0, 1) for step in range(len(calls)))
    with one_to_each_front_end(server, connect) as found:
        clients = list(found.values())
        for _, lag, step in steps:
            arguments, expected = calls[step]
            flags = {"sequence_start": step == 0, "sequence_end": step == len(calls) - 1}
            arrays = {f"INPUT__{position}": x for position, x in enumerate(arguments)}
            logits = clients[step % 2].run(model, arrays, "OUTPUT__0", sequence_id=(7, "chat")[lag], **flags)
            assert_results([logits], expected, tolerance)
    assert server.metric("vgf_sequences") == 0


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_two_sequences_of_a_decoder_through_two_front_ends(server, transport):
    case = load_case("programs", "decoder")
    interleave(
        server, transport, case.program, [(x.arguments, x.results) for x in case.calls], case.tolerance
    )


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_two_sequences_of_llama_through_two_front_ends(server, transport, shared):
    folder = shared / "programs" / "models" / "llama_static_cache"
    case, arrays = json.loads((folder / "case.json").read_text()), np.load(folder / "calls.npz")
    calls = [
        ([arrays[f"{step}_argument_{i}"] for i in range(2)], [arrays[f"{step}_result_0"]])
        for step in range(len(case["calls"]))
    ]
    interleave(server, transport, folder / "model.pte", calls, min(case["rtol"], case["atol"]))
