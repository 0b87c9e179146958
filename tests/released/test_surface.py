"""Nothing that the release offered is gone. Each surface is read from both installations as the test runs."""

import pickle
from collections import Counter

import numpy as np
import pytest

from tests.released.command_surface import variable_surface
from tests.released.installation import MANAGE_TOKEN
from tests.released.models import offset, offset_of
from tests.released.remote_client import Refusal
from tests.released.server_surface import metric_samples, metric_surface, reflected_files, rpc_surface

READ_MODULES = """
import vgfclient, vgfserve.runtime, vgfserve.vgf
from tests.released.python_surface import python_surface
surface = python_surface(vgfclient, vgfserve.runtime, vgfserve.vgf)
"""
READ_COMMAND = """
from tests.released.command_surface import command_surface
surface = command_surface(program)
"""


def read_in(installation, code):
    preamble = f"import pickle; program = {str(installation.program)!r}"
    result = installation.python("-c", f"{preamble}{code}print(pickle.dumps(surface).hex())")
    assert result.returncode == 0, result.stderr
    return pickle.loads(bytes.fromhex(result.stdout))


def assert_kept(old, new, *samples):
    """The samples show that the release's surface was really read: an empty one would always pass."""
    assert set(samples) <= old.offers
    breaks = new.breaks(old)
    assert not breaks, "\n".join(breaks)


def test_python_names_and_parameters(release, today):
    assert_kept(
        read_in(release, READ_MODULES),
        read_in(today, READ_MODULES),
        ("vgfclient.Client.stream()", "defaults max_in_flight to 16"),
        ("vgfclient.Outputs.timings", "is an attribute"),
        ("vgfserve.runtime.StagedExecution.plan", "is an attribute"),
        ("vgfserve.runtime.CompiledExecution()", "takes workload at position 1"),
        ("vgfserve.runtime.DeviceLostError", "derives from vgfserve.runtime.DeviceError"),
        ("vgfserve.vgf.Category.OUTPUT", "equals 1"),
    )


def test_commands_flags_and_their_variables(release, today):
    assert_kept(
        read_in(release, READ_COMMAND),
        read_in(today, READ_COMMAND),
        ("vgf-serve serve --max-batch-size", "defaults to 32"),
        ("vgf-serve serve --uploads", "accepts graphs"),
        ("vgf-serve run --server", "reads VGF_SERVER"),
        ("vgf-serve run argument 2", "can be repeated"),
    )


def test_variables_that_have_no_flag(release, today):
    assert_kept(
        variable_surface(release.server_folder / "vgfserve"),
        variable_surface(today.server_folder / "vgfserve"),
        ("the variable VGF_COOPERATIVE_MATRIX", "exists"),
    )


def test_rpcs_and_their_messages(released_server, todays_server):
    assert_kept(
        rpc_surface(reflected_files(released_server)),
        rpc_surface(reflected_files(todays_server)),
        ("vgfserve.v1.WorkloadService/RunWorkload", "takes a stream of .vgfserve.v1.RunWorkloadRequest"),
        ("vgfserve.v1.RunWorkloadRequest.data", "has number 1"),
        ("inference.GRPCInferenceService/ModelInfer", "exists"),
        ("inference.ModelInferRequest.InferInputTensor.shape", "is repeated"),
    )


def request_counts(server):
    samples = [sample for _, sample in metric_samples(server.scrape()) if sample.name == "vgf_requests_total"]
    return Counter({(sample.labels["model"], sample.labels["status"]): sample.value for sample in samples})


def test_metrics_after_the_same_requests(released_client, released_server, todays_server):
    counted = []
    for server in released_server, todays_server:
        client, before = released_client(server, token=MANAGE_TOKEN), request_counts(server)
        client.upload(offset(30), "counted")
        for model in "counted", "counted:1", client.upload(offset(31)).digest:
            offset_of(client, model)
        for model in "counted", "absent":
            with pytest.raises(Refusal):
                client.run(model, {"input_0": np.zeros(3, np.int32)})
        counted.append(request_counts(server) - before)
    assert counted[0]["counted", "OK"] == 2
    assert counted[1] == counted[0]
    assert_kept(
        metric_surface(released_server.scrape()),
        metric_surface(todays_server.scrape()),
        ("vgf_requests_total", "has label status"),
        ("vgf_batch_size_bucket", "has bucket 32.0"),
        ("vgf_process_resident_memory_bytes", "belongs to a gauge"),
    )
