"""Reading Triton's model configuration, and fitting it to a model. No server is needed."""

import ml_dtypes
import numpy as np
import pytest
from google.protobuf import json_format, text_format
from tritonclient.grpc import model_config_pb2

from vgfserve.errors import InvalidRequestError
from vgfserve.protocol.models import FORWARD, RUN, Config, Description, Method
from vgfserve.protocol.tensors import TensorSpec
from vgfserve.supervisor.configuration import Configuration, parse_json, parse_labels, parse_text

FULL = """# As Triton's users write them: don't [trip] on this
name: "net"
platform: "pytorch_libtorch"
max_batch_size : 8
input [
  { name: "image [rgb] #1" data_type: TYPE_FP32 format: FORMAT_NCHW dims: [ 3, -1 ] },
  { name: 'scale', data_type: TYPE_FP32, dims: 1, reshape: { shape: [ ] } }
]
output { name: "scores" data_type: TYPE_FP32 dims: [ 10 ] label_filename: "classes.txt" }
version_policy: { latest: { num_versions: 2 } }
instance_group # where it runs
[ { count: 2 kind: KIND_GPU gpus: [ 0, 1 ] }, { kind: KIND_CPU } ]
dynamic_batching {
  preferred_batch_size: [ 4, 8 ]; max_queue_delay_microseconds: 100
  default_priority_level: 2
  priority_queue_policy { key: 1 value: < timeout_action: REJECT > }
}
optimization { execution_accelerators { gpu_execution_accelerator : [ {
  name : "tensorrt" parameters { key: "precision_mode" value: "FP" "16" } } ] } }
parameters: { key: "A" value: { string_value: "x \\" [y" } }
parameters [ { key: "B" value: { string_value: "" } } ]
model_warmup [ { name: "w" inputs { key: "scale" value: { dims: [ 1 ] zero_data: true } } } ]
"""
UNSUPPORTED = {
    *("platform", "instance_group", "optimization", "parameters", "model_warmup"),
    *("input.format", "input.reshape", "dynamic_batching.preferred_batch_size"),
    *("dynamic_batching.max_queue_delay_microseconds", "dynamic_batching.priority_queue_policy"),
}


def method(inputs, outputs, dtype=np.float32):
    def specs(kind, shapes):
        return tuple(TensorSpec(f"{kind}_{i}", np.dtype(dtype), shape) for i, shape in enumerate(shapes))

    return Method(specs("input", inputs), specs("output", outputs), ())


def model(inputs=((1, 4),), outputs=((1, 4),), dtype=np.float32):
    return Description("", 0, dict.fromkeys((RUN, FORWARD), method(inputs, outputs, dtype)))


def bind(text, description, labels=None):
    return parse_text(text.encode()).bind(description, labels or {})


def listing(kind, *names):
    return " ".join(f'{kind} {{ name: "{name}" }}' for name in names) + " "


PAIRS = model([(4,), (4,)], [(4,), (4,)])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_full_file_however_it_was_saved(encoding, newline):
    configuration = parse_text(FULL.replace("\n", newline).encode(encoding))
    assert sorted(configuration.unsupported) == sorted(UNSUPPORTED)
    assert (configuration.name, configuration.latest) == ("net", 2)
    labels = {"classes.txt": parse_labels(f"café{newline}{newline}b c{newline}".encode(encoding))}
    assert configuration.bind(model([(1, 3, 5), (1,)], [(1, 10)]), labels) == Config(
        FORWARD, ("image [rgb] #1", "scale"), ("scores",), 8, True, 2, {"": ("café", "", "b c")}
    )


@pytest.mark.parametrize("snake_case", [True, False])
def test_json_says_the_same_as_text(snake_case):
    message = text_format.Parse(FULL, model_config_pb2.ModelConfig())
    found = parse_json(json_format.MessageToJson(message, preserving_proto_field_name=snake_case))
    assert len(found.unsupported) == len(UNSUPPORTED)
    assert not snake_case or set(found.unsupported) == UNSUPPORTED
    assert vars(found) | {"unsupported": ()} == vars(parse_text(FULL.encode())) | {"unsupported": ()}


def test_an_empty_configuration_says_nothing():
    assert parse_json("{}") == parse_text(b"# nothing\n") == Configuration()
    assert Configuration().bind(model()) == Config()


def test_a_setting_that_triton_lacks_is_reported_and_spoils_no_other():
    found = parse_text(b"max_batchsize: 3 later [{a: 1}] version_policy { specific { versions: [1, 3] } }")
    assert found == Configuration(specific=frozenset({1, 3}), unsupported=("max_batchsize", "later"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"\nmax_batch_size: many", "line 2: Couldn't parse integer: many"),
        (b"\n\ninput { data_type: FP32 }", "line 3: .*FP32"),
        (b'input { name: "a"\n', "line 1: Expected"),
        (b"\ninstance_group { count: = }\n\n", "line 2: "),
        (b"max_batch_size: 1\nmax_batch_size: 2", "line 2: .*multiple"),
        (b"input { data_type: 99999999999 }", "line 1: "),
        (b"\n# caf\xe9", "line 2: it is not UTF-8"),
        (b"a {" * 5000, "nested too deeply"),
        (b"max_batch_size: -1", "0 or more"),
        (b"version_policy { latest {} }", "num_versions"),
        (b"version_policy { specific {} }", "needs versions"),
        (b"input {}", "has no name"),
        (b'input { name: "a" data_type: 99 }', "unknown data_type"),
        (b'output [{name: "a"}, {name: "a"}]', "listed twice"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_text_that_cannot_be_read(text, message):
    with pytest.raises(InvalidRequestError, match=message):
        parse_text(text)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        "[" * 100_000,
        '{"input": 3}',
        '{"input": [3]}',
        '{"input": [{"name": "a", "data_type": "F"}]}',
    ],
    ids=range(6),
)
def test_json_that_cannot_be_read(text):
    with pytest.raises(InvalidRequestError, match="not a model configuration in JSON"):
        parse_json(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (listing("input", "input_1", "input_0") + listing("output", "output_1"), (RUN, (), ())),
        (listing("input", "b", "a") + listing("output", "y"), (FORWARD, ("b", "a"), ("y", "output_1"))),
        (
            listing("input", "b__1", "a__0") + listing("output", "OUTPUT__1"),
            (FORWARD, ("a__0", "b__1"), ("output_0", "OUTPUT__1")),
        ),
        (
            listing("input", "b__1", "a") + listing("output", "output_1"),
            (FORWARD, ("b__1", "a"), ("output_0", "output_1")),
        ),
    ],
)
def test_names_go_by_the_models_own_then_by_index_then_by_order(text, expected):
    assert bind(text, PAIRS) == Config(*expected, max_batch_size=0)


def test_other_names_are_for_forward_where_there_is_one():
    quantised = method([(4,)], [(4,)], np.int8)
    both = Description("", 0, {RUN: quantised, FORWARD: method([(4,)], [(4,)])})
    assert bind('input { name: "input_0" data_type: TYPE_INT8 }', both).method == RUN
    assert bind('input { name: "x" data_type: TYPE_FP32 }', both).method == FORWARD
    assert bind(listing("input", "x"), Description("", 0, {RUN: quantised}))[:2] == (RUN, ("x",))


@pytest.mark.parametrize(
    ("batch", "dims", "shape", "is_batch"),
    [
        (8, [4], (1, 4), True),
        (8, [-1], (1, 4), True),
        (8, [1, 4], (1, 4), False),
        (8, [4], (4,), False),
        (8, [4], (-1, 4), True),
        (0, [-1, 4], (1, 4), True),
        (0, [1, 4], (1, 4), False),
        (0, [-1, 4], (2, -1), False),
    ],
)
def test_the_leading_axis(batch, dims, shape, is_batch):
    config = bind(f'max_batch_size: {batch} input {{ name: "x" dims: {dims} }}', model([shape]))
    assert (config.max_batch_size, config.first_axis_is_batch) == (batch, is_batch)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("BOOL", bool), ("FP16", np.float16), ("BF16", ml_dtypes.bfloat16), ("UINT8", ml_dtypes.float8_e5m2)],
)
def test_data_types(name, dtype):
    assert bind(f'input {{ name: "x" data_type: TYPE_{name} }}', model(dtype=dtype)).inputs == ("x",)


@pytest.mark.parametrize(
    ("text", "description", "message"),
    [
        (
            'input { name: "x" data_type: TYPE_INT8 }',
            model(),
            "'x' is TYPE_INT8, but the model's is TYPE_FP32",
        ),
        ('output { name: "y" dims: [4] }', model(), r"'y' has dims \[4\], .* \[1, 4\] .*max_batch_size"),
        ('max_batch_size: 2 input { name: "x" dims: [4] }', model([(2, 4)]), r"shape is \[2, 4\]$"),
        (listing("input", "x"), PAIRS, "lists 1 input, but the model has 2"),
        (listing("output", "a", "b", "c"), PAIRS, "lists 3 outputs"),
        (listing("output", "y__2"), PAIRS, "means output 2"),
        (listing("output", "a__1", "b__1"), PAIRS, "both mean output 1"),
        (listing("output", "output_2", "y"), model(outputs=[(), (), ()]), "name of another output"),
        (listing("input", "x"), Description("", 0, {"add": method([], [])}), "no 'forward'"),
    ],
)
def test_tensors_that_do_not_fit(text, description, message):
    with pytest.raises(InvalidRequestError, match=message):
        bind(text, description)


def test_labels_go_by_the_methods_own_name_of_an_output():
    text = 'output [{ name: "y__1" label_filename: "b.txt" }, { name: "y__0" label_filename: "lost.txt" }]'
    assert bind(text, PAIRS, {"b.txt": ("b",), "": ("a",)}).labels == {"output_1": ("b",), "": ("a",)}
    assert bind("", PAIRS, {"": ("a",)}) == Config(labels={"": ("a",)})


def test_a_misspelt_name_does_not_swap_the_tensors():
    second = PAIRS.methods[FORWARD].inputs[1].name
    with pytest.raises(InvalidRequestError, match="is the name of another"):
        bind(listing("input", second, "misspelt"), PAIRS)
