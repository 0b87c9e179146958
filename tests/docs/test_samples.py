"""Runs each page's samples as they are written, in order, against one server."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from shutil import which
from unittest import mock

import numpy as np
import pytest
import tritonclient.grpc as grpcclient

from tests.compiler.nodes import leaf, node
from tests.compiler.programs import read_module
from tests.docs.conftest import IMAGE, plus
from tests.docs.pages import PAGES, samples
from tests.support.programs import assert_results, load_case
from vgfclient import Client
from vgfserve import compiler
from vgfserve.cli import main
from vgfserve.compiler import ir
from vgfserve.compiler.aten import promotion, registry, tensor
from vgfserve.compiler.aten.types import Declared
from vgfserve.compiler.element_types import FP32
from vgfserve.compiler.kernels import meanings
from vgfserve.compiler.kernels.operators.elementwise import narrow
from vgfserve.compiler.operators import table
from vgfserve.compiler.passes.settings import Settings
from vgfserve.supervisor.configuration.parsing import parse_text
from vgfserve.vgf import read_vgf

WITH_THEIR_OWN_TEST = {
    "README.md",
    *(f"docs/{name}.md" for name in ("api", "cli", "compiler", "kserve", "pytorch", "rollouts", "vgf")),
    "docs/runtime.md",  # in tests/runtime/test_samples.py
}


def run_tool(name, script, text=None):
    if not which(name):
        pytest.skip(f"{name} is not installed")
    variables = os.environ | {"no_proxy": "127.0.0.1"}
    subprocess.run(["sh", "-ec", script], input=text, text=True, env=variables, check=True)


def failure_of(arguments, address):
    """Runs `vgf-serve` in this process, which is quicker."""
    with (
        mock.patch.object(sys, "argv", ["vgf-serve", *arguments]),
        mock.patch.dict(os.environ, VGF_SERVER=address),
        pytest.raises(SystemExit) as ending,
    ):
        main()
    return ending.value.code


def run_command(arguments, address):
    if arguments[0] == "bench":
        address = "" if Path(arguments[1]).is_file() else address
        # On a busy machine no answer may come in so short a time. The line as written then decides.
        if any(not failure_of([*arguments, "--duration", seconds], address) for seconds in ("0.05", "0.3")):
            return
    assert not failure_of(arguments, address), arguments


@pytest.fixture
def follow(server, folder, capfd):
    """Runs a page with the variables that it takes for granted. Returns them, and each sample's output."""

    def run(sample, names):
        text = re.sub(r"[\w.-]+:50051", server.address, sample.text)
        text = text.replace("127.0.0.1:8000", server.http_address)
        match sample.language, text.split()[0]:
            case "python", _:
                exec(text, names)
            case "sh", "vgf-serve":
                run_command(sample.arguments, server.address)
            case "sh", "curl" | "grpcurl" as tool:
                run_tool(tool, text)
            case "promql", _:
                rules = [{"record": f"q:{at}", "expr": query} for at, query in enumerate(text.splitlines())]
                document = json.dumps({"groups": [{"name": "manual", "rules": rules}]})
                run_tool("promtool", "promtool check rules /dev/stdin", document)
            case "pbtxt", _:
                assert parse_text(text.encode()).unsupported == ()
            case _:
                pytest.fail(f"no test runs this, and BY_HAND does not list it: {text}")

    def follow(page, **names):
        printed = []
        with server.client() as client:
            for sample in samples(page):
                if not sample.is_by_hand:
                    names["client"] = client  # a sample may have left a closed one
                    run(sample, names)
                    printed.append(capfd.readouterr().out)
        return names, printed

    return follow


def test_readme(follow):
    names, printed = follow("README.md", image=IMAGE)
    assert names["scores"].tolist() == [[2, 3, 4, 5]]
    (best,) = json.loads(printed[-1])["outputs"]
    assert best["shape"] == [1, 3]
    assert best["data"][0].endswith(":7")


def test_pytorch(follow):
    input_ids, attention_mask = load_case("programs", "decoder").calls[0].arguments
    prefill, decode, _ = load_case("programs", "prefill_and_decode").calls
    given = zip(
        ("prompt", "positions", "token", "position"), prefill.arguments + decode.arguments, strict=True
    )
    names, _ = follow("docs/pytorch.md", input_ids=input_ids, attention_mask=attention_mask, **dict(given))
    assert_results([names["logits"]], decode.results)


def test_api(follow):
    call = load_case("examples", "reranker").calls[0]
    given = dict(zip(("tokens", "mask", "segments"), call.arguments, strict=True))
    given |= {"image": IMAGE, "images": [IMAGE] * 2, "frames": [IMAGE] * 2, "token": 1}
    shown = []
    names, printed = follow("docs/api.md", **given, show=shown.append, access_token="dummy")
    assert_results([names["scores"]], call.results)
    assert names["token"] == 6  # the model sums its tokens, modulo 10
    np.testing.assert_array_equal(shown, [IMAGE, 2 * IMAGE])
    assert '"AQAAAAIAAAA="' in printed[-1]  # int32 1 and 2
    assert '"error"' in printed[-1]


def test_cli(follow):
    follow("docs/cli.md")
    assert np.load("logits.npy").tolist() == [[2, 3, 4, 5]]
    assert np.load("out.npz")["y"].tolist() == [1, 2, 3, 4]
    assert np.load("next.npy").shape == (1, 1, 10)


def test_kserve(follow):
    def inputs_for(token, position):
        arrays = {"input_0": np.int64([[token]]), "input_1": np.int64([position])}
        return [
            grpcclient.InferInput(name, array.shape, "INT64").set_data_from_numpy(array)
            for name, array in arrays.items()
        ]

    images = np.concatenate([IMAGE, -IMAGE])
    names, _ = follow("docs/kserve.md", images=images, tokens=[1, 2, 4], inputs_for=inputs_for)
    np.testing.assert_array_equal(names["logits"], images + 1)
    assert names["result"].as_numpy("output_0").argmax() == 7


def test_rollouts(follow, server):
    with grpcclient.InferenceServerClient(server.address) as triton, server.client() as client:
        _, printed = follow("docs/rollouts.md", triton=triton, data=plus(9), labels=b"a\nb\nc\nd\n")
        assert "tagger:1" in printed[2]
        assert client.get_model("tagger").version == 3
        assert client.call("sorter:1", IMAGE)[0].tolist() == [[10, 11, 12, 13]]


def test_vgf(follow, server):
    follow("docs/vgf.md")
    assert read_vgf("renamed.vgf").inputs[0].name == "image"
    with server.client() as client:
        (doubled,) = client.call(client.upload("double.vgf"), np.arange(256, dtype=np.float32))
    assert doubled.tolist() == list(range(0, 512, 2))


def test_compiler(follow):
    given = vars(table) | vars(tensor) | vars(registry) | vars(meanings) | vars(compiler)
    given |= {"Graph": ir.Graph, "Settings": Settings, "narrow": narrow, "working": promotion.working}
    given |= {"module": read_module(plus(1)), "shapes": [IMAGE.shape], "target": compiler.Target()}
    with mock.patch.dict(registry.LOWERINGS), mock.patch.dict(meanings.COMPUTES):
        names, _ = follow("docs/compiler.md", **given)
        assert "SQUARED_DIFFERENCE" in meanings.COMPUTES
    assert len(names["program"].dispatches) == 1
    x = leaf(IMAGE, FP32)
    twice = node("REVERSE", node("REVERSE", x, axis=1), axis=1)
    assert names["cancel_reversals"](ir.Graph((x,), (twice,)), None).outputs == (x,)
    ends = [tensor.full((2,), value, FP32) for value in (1, 3)]
    assert names["_interpolate"](registry.Call("lerp", (Declared(FP32, (2,)),)), *ends, 0.5).shape == (2,)


@pytest.mark.parametrize("page", [page for page in PAGES if page not in WITH_THEIR_OWN_TEST])
def test_the_samples_of_other_pages_succeed(follow, page):
    follow(page, Client=Client, token="dummy")
