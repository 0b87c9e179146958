"""`vgf-serve demo`"""

import os
import shlex
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from shutil import which
from statistics import median

import numpy as np
from rich.columns import Columns
from rich.filesize import decimal
from rich.panel import Panel
from rich.text import Text

from vgfclient import Client, Model, ServerInfo

from .arrays import Array, describe
from .display import console, milliseconds, print_facts
from .errors import CommandError
from .local_server import local_server
from .options import DeviceOption

_FOLDER = Path(__file__).parent / "demo_model"
_CREDIT = "UCI Optical Recognition of Handwritten Digits (Alpaydin and Kaynak, CC BY 4.0)"
_PANEL_WIDTH = 19  # two characters a pixel, a border and a gap
_INK_LEVELS = 17


@contextmanager
def _step(doing: str, done: str) -> Iterator[None]:
    start = time.perf_counter()
    with console.status(doing, spinner="line"):
        yield
    console.print(Text.assemble((done, "green"), (f" in {time.perf_counter() - start:.2f} s", "dim")))


def _draw(image: Array, answer: int, label: int) -> Panel:
    shades = " .+*#" if console.options.ascii_only else " ░▒▓█"
    rows = ("".join(shades[int(ink) * len(shades) // _INK_LEVELS] * 2 for ink in row) for row in image)
    caption = f"it's {answer}" if answer == label else f"{answer}? No, {label}"
    colour = "green" if answer == label else "red"
    return Panel(
        "\n".join(rows), subtitle=Text(caption, "bold"), border_style=colour, padding=0, expand=False
    )


def _describe_device(info: ServerInfo) -> str:
    if info.device.type == "cpu":
        return f"{info.device.name}, a CPU device (`vgf-serve doctor` looks for GPUs)"
    return info.device.name + (", with cooperative matrices" if info.device.cooperative_matrix else "")


def _latency(client: Client, model: Model, inputs: dict[str, Array]) -> float:
    start = time.perf_counter()
    client.run(model, inputs)
    return time.perf_counter() - start


def demo(device: DeviceOption = "auto") -> None:
    """Start a server, upload a digit classifier, and stream handwriting through it."""
    with np.load(_FOLDER / "samples.npz") as samples:
        images, labels, reference = samples["images"], samples["labels"], samples["scores"]
    with ExitStack() as stack:
        with _step("Starting a server", "Started a server on loopback"):
            client = stack.enter_context(Client(stack.enter_context(local_server("--device", device))))
            info = client.server_info()
        with _step("Compiling for the device", "Uploaded and compiled a digit classifier"):
            model = client.upload(_FOLDER / "digits.vgf", name="digits")
        (pixels,), (scores,) = model.inputs, model.outputs
        requests = [{pixels.name: image.reshape(pixels.shape)} for image in images]
        with _step("Streaming", f"Streamed {len(requests)} handwritten digits through it"):
            results = np.concatenate([outputs[scores.name] for outputs in client.stream(model, requests)])
        latency = median(_latency(client, model, request) for request in requests)

    answers = results.argmax(axis=1)
    shown = range(max(1, min(console.width // _PANEL_WIDTH, 8)))
    console.print("", Columns(_draw(images[i], answers[i], labels[i]) for i in shown), "")
    exact = (results == reference).all(axis=1).sum()
    print_facts(
        {
            "Device": _describe_device(info),
            "Model": f"{model}, {decimal(model.size_bytes)}, {describe(pixels)} to {describe(scores)}",
            "Answers": f"{(answers == labels).sum()} of {len(labels)} digits read correctly",
            "Exact": f"{exact} of {len(labels)} results equal the TOSA reference model's, bit for bit",
            "Latency": f"{milliseconds(latency)} a request through gRPC (median)",
            "Data": _CREDIT,
        }
    )
    if exact != len(labels):
        raise CommandError(
            "this device gave wrong results; please report that, with `vgf-serve doctor`'s output"
        )
    console.print("\nNow your own model:", style="bold")
    # scripts/demo runs this from an environment that is not on the PATH.
    program = "vgf-serve" if which("vgf-serve") else shlex.quote(os.path.normpath(sys.argv[0]))
    for command in ("serve &", "upload model.vgf", "run model input.npy"):
        console.print(Text(f"  {program} {command}", "cyan"))
