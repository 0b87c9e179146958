"""The comparison notices each kind of break, and lets additions pass.

Each case edits a small sample, and gives what must be reported, or None for a change that harms nobody.
"""

import importlib.util
import sys

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from grpc_tools import protoc

from tests.released.command_surface import command_surface, variable_surface
from tests.released.installation import Installation
from tests.released.python_surface import python_surface
from tests.released.server_surface import metric_surface, rpc_surface

MODULE = '''
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

__all__ = ["Colour", "Error", "Lost", "Pair", "Point", "Session", "Stage", "read"]

def read(path, mode="r", *, strict=False, **rest): ...

class Error(ValueError): ...
class Lost(Error): ...

class Colour(Enum):
    RED = 1
    BLUE = 2

class Pair(NamedTuple):
    left: int

@dataclass(frozen=True)
class Point:
    x: int
    y: int = 0

class _Base:
    def __enter__(self): ...
    def close(self): ...

class Session(_Base):
    def __init__(self, context):
        self.size, self._secret = 1, 2
    @classmethod
    def create(cls): ...
    @property
    def closed(self): ...
    async def run(self, inputs): ...

class Stage:
    def __init__(self, scope):
        """Use `Session.stage`."""
'''
MODULE_EDITS = [
    (', "read"]', "]", "m.read is gone"),
    ('mode="r", ', "", "m.read() no longer takes mode by keyword"),
    ("(path,", "(file,", "m.read() no longer takes path by keyword"),
    ("(path,", "(path, /,", "m.read() no longer takes path by keyword"),
    ('mode="r", *', '*, mode="r"', "m.read() no longer takes mode at position 1"),
    ("(path,", "(path, size=0,", "m.read() no longer takes mode at position 1"),
    ('mode="r"', 'mode="w"', "m.read() no longer defaults mode to 'r'"),
    ('mode="r"', "mode", "m.read() now requires mode"),
    ("strict=False", "strict=False, size", "m.read() now requires size"),
    (", **rest", "", "m.read() no longer takes variadic keyword arguments"),
    ("Lost(Error)", "Lost(ValueError)", "m.Lost no longer derives from m.Error"),
    ("Error(ValueError)", "Error(Exception)", "m.Lost no longer derives from ValueError"),
    ("Lost(Error): ...", "Lost(Error):\n    def __init__(self, why): ...", "m.Lost() now requires why"),
    ("BLUE = 2", "", "m.Colour.BLUE is gone"),
    ("BLUE = 2", "BLUE = 3", "m.Colour.BLUE no longer equals 2"),
    ("left: int", "left: int\n    right: int = 0", "m.Pair now unpacks into right"),
    ("y: int = 0", "", "m.Point.y is gone"),
    ("y: int = 0", "y = 0", "m.Point.y no longer is a dataclass field"),
    ("x: int", "x: int\n    _z: int", "m.Point() now requires _z"),
    ("frozen=True", "", "m.Point no longer is hashable"),
    ("def __enter__(self): ...", "", "m.Session.__enter__ is gone"),
    ("def close(self): ...", "", "m.Session.close is gone"),
    ("self.size", "self._size", "m.Session.size is gone"),
    ("(self, context)", "(self, device)", "m.Session() no longer takes context by keyword"),
    ("(self, context):", '(self, context):\n        "Use `create`."', "m.Session() is gone"),
    ("@classmethod", "", "m.Session.create no longer can be called on the class"),
    ("@property", "", "m.Session.closed no longer is an attribute"),
    ("async def", "def", "m.Session.run no longer is awaited"),
    ("(self, inputs)", "(self)", "m.Session.run() no longer takes inputs at position 0"),
    ("strict=False", "size=0, strict=False", None),
    ("(path,", "(path=None,", None),
    ("y: int = 0", "y: int = 0\n    z: int = 0", None),
    ("def close(self): ...", "def close(self): ...\n    def call(self, method): ...", None),
    ("self.size, self._secret = 1, 2", "pass\n    @property\n    def size(self): ...", None),
    ("_Base", "_Closable", None),
    ("(self, scope)", "(self, device, plan)", None),
]

COMMAND = """
from typing import Literal
from typer import Argument, Option, Typer

app = Typer()

@app.command()
def doctor(): ...

@app.command()
def run(
    model: str,
    inputs: list[str] = Argument(None),
    rows: int = Option(1, "--rows", "-r", envvar="VGF_ROWS"),
    level: Literal["info", "debug"] = "info",
    json: bool = Option(False, "--json"),
): ...

app()
"""
COMMAND_EDITS = [
    ("def doctor", "def nurse", "vgf-serve doctor is gone"),
    ('"--rows"', '"--batch"', "vgf-serve run --rows is gone"),
    ('"-r", ', "", "vgf-serve run -r is gone"),
    ("VGF_ROWS", "VGF_BATCH", "vgf-serve run --rows no longer reads VGF_ROWS"),
    ("Option(1,", "Option(2,", "vgf-serve run --rows no longer defaults to 1"),
    (', "debug"', "", "vgf-serve run --level no longer accepts debug"),
    ("json: bool", "json: str", "vgf-serve run --json no longer is a switch"),
    ("list[str]", "str", "vgf-serve run argument 2 no longer can be repeated"),
    ("Argument(None)", "Argument()", "vgf-serve run now requires argument 2"),
    ("doctor()", "doctor(device: str = Option())", "vgf-serve doctor now requires --device"),
    ("doctor()", "doctor(device: str = 'auto')", None),
    ("model: str", "reference: str", None),
]

VARIABLES = 'os.environ.get("VGF_MATRIX")'
VARIABLE_EDITS = [("MATRIX", "CORES", "the variable VGF_MATRIX is gone"), ("environ.get", "getenv", None)]

PROTO = """
syntax = "proto3";
package p;
service S { rpc Run(stream Request) returns (Reply); rpc Get(Request) returns (Request); }
message Request {
  repeated int64 shape = 1;
  oneof source { string model = 2; }
  map<string, bytes> pushed = 3;
}
message Reply { enum Kind { NONE = 0; GRAPH = 1; } }
"""
PROTO_EDITS = [
    ("rpc Get", "rpc Find", "p.S/Get is gone"),
    ("stream ", "", "p.S/Run no longer takes a stream of .p.Request"),
    ("(Reply)", "(stream Reply)", "p.S/Run no longer returns one .p.Reply"),
    ("shape", "sizes", "p.Request.shape is gone"),
    ("shape = 1", "shape = 9", "p.Request.shape no longer has number 1"),
    ("int64", "sint64", "p.Request.shape no longer has type TYPE_INT64"),
    ("repeated ", "", "p.Request.shape no longer is repeated"),
    (
        "oneof source { string model = 2; }",
        "string model = 2;",
        "p.Request.model no longer belongs to source",
    ),
    ("bytes>", "string>", "p.Request.PushedEntry.value no longer has type TYPE_BYTES"),
    ("GRAPH = 1;", "", "p.Reply.Kind.GRAPH is gone"),
    ("GRAPH = 1", "GRAPH = 2", "p.Reply.Kind.GRAPH no longer has number 1"),
    ("pushed = 3;", "pushed = 3; string method = 4;", None),
]

SCRAPE = """
# TYPE ready gauge
ready 1.0
# TYPE rows histogram
rows_bucket{model="a",le="2.0"} 1.0
rows_bucket{model="a",le="+Inf"} 1.0
rows_sum{model="a"} 2.0
"""
SCRAPE_EDITS = [
    ("ready", "up", "ready is gone"),
    ("gauge", "summary", "ready no longer belongs to a gauge"),
    ("model=", "name=", "rows_sum no longer has label model"),
    ('le="2.0"', 'le="4.0"', "rows_bucket no longer has bucket 2.0"),
    ('model="a"', 'model="b",device="0"', None),
]


def read_module(text, folder):
    (path := folder / "m.py").write_text(text)
    spec = importlib.util.spec_from_file_location("m", path)
    module = sys.modules["m"] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
        return python_surface(module)
    finally:
        del sys.modules["m"]


def read_command(text, folder):
    (folder / "script").write_text(text)
    return command_surface(folder / "script")


def read_variables(text, folder):
    (folder / "m.py").write_text(text)
    return variable_surface(folder)


def read_proto(text, folder):
    (folder / "p.proto").write_text(text)
    assert protoc.main(["protoc", f"-I{folder}", f"--descriptor_set_out={folder}/set", "p.proto"]) == 0
    return rpc_surface(FileDescriptorSet.FromString((folder / "set").read_bytes()).file)


def read_scrape(text, _):
    return metric_surface(text)


CASES = [
    pytest.param(read, sample, old, new, report, id=report or f"harmless: {new}")
    for read, sample, edits in (
        (read_module, MODULE, MODULE_EDITS),
        (read_command, COMMAND, COMMAND_EDITS),
        (read_variables, VARIABLES, VARIABLE_EDITS),
        (read_proto, PROTO, PROTO_EDITS),
        (read_scrape, SCRAPE, SCRAPE_EDITS),
    )
    for old, new, report in edits
]


@pytest.mark.parametrize(("read", "sample", "old", "new", "report"), CASES)
def test_an_edit_is_reported_if_it_would_break_a_user(read, sample, old, new, report, tmp_path_factory):
    assert old in sample
    before, after = (
        read(text, tmp_path_factory.mktemp("sample")) for text in (sample, sample.replace(old, new))
    )
    if report:
        assert report in after.breaks(before)
    else:
        assert after.breaks(before) == []


def test_an_empty_folder_cannot_pass_for_the_release(tmp_path):
    with pytest.raises(AssertionError, match="expected"):
        Installation(tmp_path, tmp_path, tmp_path / "vgf-serve").checked()
