"""`bench`: shapes, a fixed rate, a sweep, and a server's profile."""

import asyncio
import time
from pathlib import Path

import numpy as np
import pytest

from tests.engine.models import doubler
from tests.support.programs import load_case
from vgfclient import TensorSpec, Timings
from vgfserve.cli.bench_inputs import read_inputs
from vgfserve.cli.bench_pace import FixedPace, Samples, judge_rate
from vgfserve.cli.bench_report import print_server_report
from vgfserve.cli.errors import CommandError

IMAGE = TensorSpec("image:0", np.dtype(np.float32), (1, 3, -1, -1), None)
SCALE = TensorSpec("scale", np.dtype(np.float32), (2,), None)
MASK = TensorSpec("mask", np.dtype(np.int32), (-1,), None)


@pytest.mark.parametrize(
    "option", ["image:0=1,3,4,5", "image:0:1,3,4,5", "image:0=1x3X4x5", "1,3,4,5", "[1, 3, 4, 5]"]
)
def test_a_shape_as_people_type_it(option):
    arrays = read_inputs(None, [SCALE, IMAGE], [option])
    assert {name: array.shape for name, array in arrays.items()} == {"scale": (2,), "image:0": (1, 3, 4, 5)}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ([], "--shape image:0=1,3,N,N"),
        (["image:0=1,3,4,5"], "--shape mask=N"),
        (["7"], "needs an input's name"),
        (["picture=7"], "there is no input 'picture'; expected 'image:0'"),
        (["mask=7", "mask:8"], "given twice"),
        (["mask=0"], "does not fit"),
        (["scale=3"], "does not fit input 'scale', which is float32[2]"),
        (["image:0=8,3,4,5"], "--batch sets"),
        (["mask=8,7"], "--batch sets"),
        (["mask=-1"], "a number for each size"),
        (["mask="], "a number for each size"),
        (["image:0=1,3,99999999999,99999999999"], "too large"),
    ],
)
def test_a_wrong_shape_is_explained(options, words):
    with pytest.raises(CommandError) as caught:
        read_inputs(None, [IMAGE, SCALE, MASK], options)
    assert words in str(caught.value)


def test_a_server_profiles_the_kernels_that_this_machine_does(cli):
    Path("any.vgf").write_bytes(doubler())
    line = "bench any.vgf --profile --batch 2 --duration 0.3"
    small = cli(f"{line} --shape 4 --json", remote=False)["kernels"]
    here, there = (cli(f"{line} --shape x=65536 --json", remote=x)["kernels"] for x in (False, True))
    assert all(kernel.pop("gpu_us") > 0 for kernel in (*here, *there))
    assert here == there
    assert small[0]["grid"] < here[0]["grid"]
    assert "GPU µs" in cli(f"{line} a.npy --shape 4")


@pytest.mark.parametrize(
    ("options", "remote", "words"),
    [
        ("--rate 5", False, "add --server"),
        ("--concurrency 1:1", False, "add --server"),
        ("a.npy b.npy --rate 0", True, "less than one request"),
        ("--rate nan", True, "less than one request"),
        ("--rate inf", True, "at most"),
        ("--concurrency 1,2 --profile", True, "single --concurrency"),
        ("--batch 1000 --profile", True, "--max-batch-size"),
        ("a.npy --shape input_1=4", True, "the input files hold nothing"),
    ],
)
def test_an_option_that_does_not_apply_is_refused(cli, options, remote, words):
    assert words in cli(f"bench pair.vgf {options}", fails=True, remote=remote)


def test_a_shape_must_agree_with_a_file(cli):
    with pytest.raises(CommandError, match=r"\[5\], but the input files hold int32\[4\]"):
        read_inputs(["a.npy"], [MASK], ["5"])


def test_a_servers_option_is_reported_here_unless_it_is_a_variable(cli, monkeypatch):
    monkeypatch.setenv("VGF_TOKEN", "dummy")
    cli("bench pair.vgf --duration 0.01 --timeout 5", remote=False)
    assert [line.split()[1] for line in cli.printed.err.splitlines() if "no effect" in line] == ["--timeout"]


@pytest.mark.parametrize("text", ["0", "2,0", "4:2", "1:4:0", "1:2:3:4", "1,2:4", "many", "1:"])
def test_a_wrong_concurrency_is_a_usage_error(cli, text):
    assert cli(f"bench pair.vgf --concurrency {text}", fails=True) == 2


def test_a_sweep_has_a_plain_report_for_each_step(cli):
    plain = cli("bench pair.vgf --duration 0.3 --json")
    steps = cli("bench pair.vgf --concurrency 1:3:2 --duration 0.3 --json")
    assert [(step["concurrency"], list(step)) for step in steps] == [(1, list(plain)), (3, list(plain))]
    assert not {"rate", "kernels"} & set(plain)
    table = cli("bench pair.vgf --concurrency 4,2 --rate 20 --duration 0.3").splitlines()
    assert [row.split()[0] for row in table[-2:]] == ["4", "2"]


def test_a_sweep_that_fails_shows_the_steps_before(cli):
    Path("model.pte").write_bytes(load_case("programs", "running_total").program)
    error = cli("bench model.pte --concurrency 1,300 --duration 0.3 --json", fails=True)
    assert "--max-sequences" in error
    assert cli.printed.out.count('"concurrency"') == 1


def test_a_rate_is_shared_between_streams_and_processes(cli, server):
    before = server.metric("vgf_requests_total", status="OK")
    report = cli("bench pair.vgf --rate 40 --concurrency 4 --processes 2 --duration 0.5 --json")
    assert (report["rate"]["scheduled"], report["rate"]["unanswered"], report["errors"]) == (20, 0, {})
    assert 20 < server.metric("vgf_requests_total", status="OK") - before <= 1 + 4 + 20  # a trial, a warm-up
    assert report["latency_ms"]["min"] > report["rate"]["send_delay_ms"]["min"] >= 0
    assert report["in_flight"] > 1


def test_a_rate_goes_on_when_a_sequence_runs_out(cli):
    Path("model.pte").write_bytes(load_case("sequences", "three_calls").program)
    report = cli("bench model.pte --rate 30 --concurrency 2 --duration 0.5 --json")
    assert (report["rate"]["scheduled"], report["rate"]["unanswered"], report["errors"]) == (15, 0, {})


def test_a_rate_that_is_out_of_reach_ends_and_says_so(cli, capsys):
    report = cli("bench pair.vgf --rate 1e6 --in-flight 2 --duration 0.3 --json")
    assert (report["in_flight"], report["rate"]["reached"]) == (2, False)
    assert report["latency_ms"]["p50"] > 1000  # most waited until they were given up on
    print_server_report(report)
    printed = capsys.readouterr().out
    assert "not reached" in printed
    assert "of 300,000 requests were given up on" in printed


@pytest.mark.parametrize("side", ["server", "client"])
def test_time_that_a_request_waits_to_be_sent_is_latency(side):
    async def load():
        pace = FixedPace(0, 0.1, 50, 0)

        async def send():
            while (due := await pace.next()) is not None:
                await asyncio.sleep(0.06) if side == "server" else time.sleep(0.06)
                pace.answered(due, Timings(0, 0, 0, 1))

        await pace.run(send())
        return pace.samples

    samples = asyncio.run(load())
    assert len(samples.latencies) == 5
    assert all(latency >= 0.059 + 0.039 * index for index, latency in enumerate(samples.latencies))
    assert not judge_rate(50, [samples])["reached"]
    assert side == "server" or judge_rate(50, [samples])["behind"] == "client"


@pytest.mark.parametrize(
    ("answered", "busy", "behind"), [(98, 0.9, None), (90, 0.9, "client"), (90, 0.2, "server")]
)
def test_who_fell_behind(answered, busy, behind):
    results = [Samples(answered=100, scheduled=100), Samples(answered, scheduled=100, busy_share=busy)]
    verdict = judge_rate(200, results)
    assert (verdict["reached"], verdict["behind"]) == (behind is None, behind)
