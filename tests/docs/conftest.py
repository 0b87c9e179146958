"""What the manual's samples take for granted: a server and files, with tiny models."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.docs.pages import ROOT
from tests.support import toys
from tests.support.certificates import certify
from tests.support.programs import load_case
from tests.support.server import running_server
from tests.support.tosa import Graph, convert
from vgfserve.vgf import VgfBuilder

IMAGE = np.float32([[1, 2, 3, 4]])


def plus(value):
    graph = Graph()
    x = graph.input(IMAGE.shape, "f32")
    return convert(graph.mlir(graph.op("add", [x, graph.constant(np.full_like(IMAGE, value))], x.type)))


def blur():
    builder = VgfBuilder()
    x, y = builder.input("x", np.float32, [4]), builder.output("y", np.float32, [4])
    builder.shader("blur", None, inputs=[x], outputs=[y], dispatch=[1], push_constants=4)
    return builder.to_bytes()


def denoiser():
    """clean = next_history = frame + history"""
    builder = VgfBuilder()
    inputs = [builder.input(name, np.float32, [1, 4]) for name in ("frame", "history")]
    outputs = [builder.output(name, np.float32, [1, 4]) for name in ("clean", "next_history")]
    source = """#version 450
    layout(local_size_x = 4) in;
    layout(binding = 0) readonly buffer A { float frame[]; };
    layout(binding = 1) readonly buffer B { float history[]; };
    layout(binding = 2) writeonly buffer C { float clean[]; };
    layout(binding = 3) writeonly buffer D { float next_history[]; };
    void main() { uint i = gl_GlobalInvocationID.x; clean[i] = next_history[i] = frame[i] + history[i]; }
    """
    builder.shader("sum", source, inputs=inputs, outputs=outputs, dispatch=[1])
    return builder.to_bytes()


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    """Files are told apart by their content, so a VGF can stand in for a program."""
    folder = tmp_path_factory.mktemp("files")
    contents = {
        "resnet.pte": plus(1),
        "first.pte": plus(1),
        "second.pte": plus(2),
        "fixed.pte": plus(3),
        "model.vgf": plus(1),
        "conv/3/model.vgf": plus(1),
        "abs.vgf": toys.absolute((2,)),
        "denoiser.vgf": denoiser(),
        "blur.vgf": blur(),
        "blur.comp": toys.SCALE_SHADER,
        "model.pte": load_case("programs", "decoder").program,
        "chat.pte": load_case("programs", "prefill_and_decode").program,
        "generator.pte": load_case("examples", "plain_generator").program,
        "reranker.pte": load_case("examples", "reranker").program,
    }
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    for name, array in {"photo": IMAGE, "token": [[7]], "position": [0]}.items():
        np.save(folder / name, array)
    np.savez(folder / "frame", x=IMAGE[0])
    certify(folder, "me", certify(folder, "ca"))
    for name in ("server", "examples"):
        (folder / name).symlink_to(ROOT / name)
    return folder


@pytest.fixture(scope="package")
def server(tmp_path_factory, files):
    with running_server(tmp_path_factory.mktemp("manual"), "--http-listen", "127.0.0.1:0") as server:
        with server.client() as client:
            for name in ("resnet.pte", "chat.pte", "generator.pte", "abs.vgf", "denoiser.vgf"):
                client.upload(files / name, Path(name).stem)
        yield server


@pytest.fixture
def folder(files, tmp_path, monkeypatch):
    """The current folder, with a copy of the files."""
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "files", symlinks=True))
