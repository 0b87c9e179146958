"""The release's clients against today's server, and today's against the release's."""

import hashlib
from datetime import UTC, datetime, timedelta

import ml_dtypes
import numpy as np
import pytest

from tests.released.installation import MANAGE_TOKEN, RUN_TOKEN
from tests.released.models import offset, offset_of, reversing_program, values
from tests.released.remote_client import Inline, Refusal
from tests.support.programs import assert_results, load_case
from tests.support.toys import SCALE_SHADER, absolute, reverse, scale_placeholder, sum_and_difference

A, B = np.int32([1, 2, 3, 4]), np.int32([10, 20, 30, 40])
PAIR = {"input_0": A, "input_1": B}
ANSWER = {"output_0": ("int32", [11, 22, 33, 44]), "output_1": ("int32", [-9, -18, -27, -36])}


@pytest.fixture(params=["Client", "AsyncClient"])
def kind(request):
    return request.param


@pytest.fixture(params=["released_client-todays_server", "todays_client-released_server"])
def connect(request, kind):
    client, server = map(request.getfixturevalue, request.param.split("-"))
    return lambda token: client(server, kind, token=token)


@pytest.fixture
def client(connect):
    return connect(MANAGE_TOKEN)


@pytest.fixture
def name(request):
    """A model name that no other test uses."""
    return request.node.name


def test_an_upload_is_described_listed_and_found_by_every_reference(client, name):
    file = offset(1)
    model = client.upload(file, name)
    assert (model.name, model.version, model.size_bytes, model.batchable) == (name, 1, len(file), True)
    assert model.digest == f"sha256:{hashlib.sha256(file).hexdigest()}"
    assert abs(model.created - datetime.now(UTC)) < timedelta(hours=1)
    specs = [(spec.name, spec.dtype, spec.shape, spec.quantization) for spec in model.inputs + model.outputs]
    assert specs == [("input_0", np.int32, (4,), None), ("output_0", np.int32, (4,), None)]
    assert [executable.kind for executable in model.executables] == ["graph"]
    assert model in client.list_models()
    assert client.get_model(name) == client.get_model(f"{name}:1") == model
    assert [offset_of(client, reference) for reference in (name, f"{name}:1", model.digest)] == [1, 1, 1]


def test_versions_are_added_and_deleted(client, name):
    assert [client.upload(offset(amount), name).version for amount in (1, 2, 2)] == [1, 2, 2]
    assert (offset_of(client, name), offset_of(client, f"{name}:1")) == (2, 1)
    client.delete_model(f"{name}:2")
    assert offset_of(client, name) == 1
    client.delete_model(name)
    assert name not in [model.name for model in client.list_models()]
    with pytest.raises(Refusal, match=r"^NOT_FOUND"):
        offset_of(client, name)


def test_an_unnamed_model_goes_by_its_digest(client):
    model = client.upload(offset(3))
    assert (model.name, model.version, offset_of(client, model.digest)) == ("", 0, 3)
    client.delete_model(model.digest)
    with pytest.raises(Refusal, match=r"^NOT_FOUND"):
        client.get_model(model.digest)


def test_a_run_gives_the_outputs_asked_for_and_its_timings(client):
    outputs = client.run("sums", PAIR)
    assert values(outputs) == ANSWER
    assert outputs.timings.batch_size == 1
    assert outputs.timings.total_seconds > 0
    assert values(client.run("sums", PAIR, outputs=["output_1"])) == {"output_1": ANSWER["output_1"]}


def test_a_batch_keeps_its_axis(client):
    rows = np.arange(20, dtype=np.int32).reshape(5, 4)
    outputs = client.run("sums", {"input_0": rows, "input_1": 3 * rows})
    assert values(outputs) == values({"output_0": 4 * rows, "output_1": -2 * rows})


def test_a_stream_answers_in_order_and_outlives_a_bad_request(client):
    requests = [{"input_0": A, "input_1": step * B} for step in range(40)]
    answers = client.stream("sums", [*requests[:7], {"input_0": A}, *requests[7:]], return_errors=True)
    assert str(answers.pop(7)).startswith("INVALID_ARGUMENT")
    assert [answer["output_0"].tolist() for answer in answers] == [(A + n * B).tolist() for n in range(40)]


def test_feedback_starts_at_zero_and_can_be_replaced(client):
    requests = [{"input_1": A}, {"input_1": A}, {"input_0": B, "input_1": A}, {"input_1": A}]
    answers = client.stream("sums", requests, feedback={"input_0": "output_0"})
    assert np.array_equal([answer["output_0"] for answer in answers], [A, 2 * A, B + A, B + 2 * A])


def test_a_model_and_tensors_larger_than_a_message(client, name):
    amounts = np.arange(1_200_000, dtype=np.int32)
    assert client.upload(offset(amounts), name).size_bytes > 4 << 20
    assert np.array_equal(client.run(name, {"input_0": 2 * amounts})["output_0"], 3 * amounts)


def test_dynamic_shapes(client, name):
    assert client.upload(absolute((-1,)), name).inputs[0].shape == (-1,)
    for size in 3, 5:
        outputs = client.run(name, {"input_0": -np.arange(size, dtype=np.int32)})
        assert values(outputs) == {"output_0": ("int32", list(range(size)))}


def test_a_type_that_numpy_lacks(client, name):
    client.upload(reverse("bf16"), name)
    outputs = client.run(name, {"input_0": A.astype(ml_dtypes.bfloat16)})
    assert values(outputs) == {"output_0": ("bfloat16", [4, 3, 2, 1])}


def test_modules_and_push_constants(client, name):
    model = client.upload(scale_placeholder(), name, modules={"scale": SCALE_SHADER})
    (executable,) = model.executables
    assert (executable.name, executable.kind, executable.push_constant_bytes) == ("scale", "compute", 4)
    for key in "scale", 0:
        outputs = client.run(name, {"x": [1, 2, 3, 4]}, push_constants={key: np.float32([0.5])})
        assert values(outputs) == {"y": ("float32", [0.5, 1, 1.5, 2])}


def test_inline_models(client):
    assert values(client.run(Inline(sum_and_difference()), PAIR)) == ANSWER
    scale = Inline(scale_placeholder(), {"scale": SCALE_SHADER})
    (outputs,) = client.stream(scale, [{"x": [1, 2, 3, 4]}], push_constants={"scale": np.float32([2])})
    assert values(outputs) == {"y": ("float32", [2, 4, 6, 8])}


def test_an_executorch_program_keeps_its_integer_edges(client, name):
    model = client.upload(reversing_program(), name)
    edges = [(spec.quantization.scale, spec.quantization.zero_point) for spec in model.inputs + model.outputs]
    assert edges == [(0.5, -128), (0.25, 3)]
    assert values(client.run(name, {"input_0": A.astype(np.int8)})) == {"output_0": ("int8", [4, 3, 2, 1])}


def test_broken_files_are_listed(client):
    (broken,) = client.list_broken_models()
    assert (broken.name, broken.version) == ("broken", 1)
    assert broken.reason


ERRORS = {
    "no such name": ("NOT_FOUND", lambda client: client.run("absent", PAIR)),
    "no such version": ("NOT_FOUND", lambda client: client.get_model("sums:2")),
    "nothing to delete": ("NOT_FOUND", lambda client: client.delete_model("absent")),
    "not a model": ("INVALID_ARGUMENT", lambda client: client.upload(b"not a model", "junk")),
    "a bad name": ("INVALID_ARGUMENT", lambda client: client.upload(offset(1), "a:b")),
    "a wrong shape": ("INVALID_ARGUMENT", lambda client: client.run("sums", PAIR | {"input_0": A[:3]})),
    "a wrong type": ("INVALID_ARGUMENT", lambda client: client.run("sums", PAIR | {"input_0": A / 2})),
    "no such output": ("INVALID_ARGUMENT", lambda client: client.run("sums", PAIR, outputs=["absent"])),
    "bad feedback": ("INVALID_ARGUMENT", lambda client: client.stream("sums", [PAIR], feedback={"a": "b"})),
    "an unbound module": (
        "FAILED_PRECONDITION",
        lambda client: client.upload(scale_placeholder(), "unbound"),
    ),
    "the folder's name": ("FAILED_PRECONDITION", lambda client: client.delete_model("sums")),
    "over a limit": ("RESOURCE_EXHAUSTED", lambda client: client.upload(absolute((9 << 20,)), "huge")),
    "no time": ("DEADLINE_EXCEEDED", lambda client: client.run("sums", PAIR, timeout=1e-6)),
}


@pytest.mark.parametrize("case", ERRORS)
def test_errors_keep_their_codes(client, case):
    code, call = ERRORS[case]
    with pytest.raises(Refusal, match=f"^{code}: ."):
        call(client)
    assert values(client.run("sums", PAIR)) == ANSWER


@pytest.mark.parametrize("is_inline", [False, True])
def test_the_released_server_is_too_old_for_calls(todays_client, released_server, kind, is_inline):
    client = todays_client(released_server, kind, token=MANAGE_TOKEN)
    model = Inline(sum_and_difference()) if is_inline else "sums"
    with pytest.raises(Refusal, match=r"^UNIMPLEMENTED: the server is too old"):
        client.call(model, A, B)
    with pytest.raises(Refusal, match=r"^UNIMPLEMENTED: the server is too old"):
        client.sequence(model)
    assert client.get_model("sums").methods == {}
    assert values(client.run(model, PAIR)) == ANSWER


@pytest.mark.parametrize("case", ["reordered", "channels_last_convolution"])
def test_run_means_the_same_on_both_servers_even_where_call_differs(
    released_client, released_server, todays_server, case
):
    program, answers = load_case("programs", case).program, []
    for server in released_server, todays_server:
        client = released_client(server, token=MANAGE_TOKEN)
        model, random = client.upload(program), np.random.default_rng(0)
        inputs = {spec.name: random.random(spec.shape, np.float32) for spec in model.inputs}
        answers.append((model.inputs, model.outputs, client.run(model.digest, inputs)))
    (*old_specs, old), (*new_specs, new) = answers
    assert (new_specs, list(new)) == (old_specs, list(old))
    assert_results(list(new.values()), list(old.values()))


def test_the_released_client_uploads_lists_and_runs_whole_programs(
    released_client, todays_server, kind, name
):
    client, case = (
        released_client(todays_server, kind, token=MANAGE_TOKEN),
        load_case("programs", "classifier"),
    )
    model = client.upload(case.program, name)
    without_forward = client.upload(load_case("programs", "prefill_and_decode").program)
    assert {model.digest, without_forward.digest} <= {each.digest for each in client.list_models()}
    call = case.calls[0]
    outputs = client.run(name, {"input_0": call.arguments[0], "input_1": call.arguments[1]})
    assert_results([outputs["output_0"], outputs["output_1"]], call.results)
    with pytest.raises(Refusal, match=r"^INVALID_ARGUMENT: .* use `call`"):
        client.run(without_forward.digest, {})


def test_tokens_keep_their_roles(connect):
    assert values(connect(RUN_TOKEN).run("sums", PAIR)) == ANSWER
    with pytest.raises(Refusal, match=r"^PERMISSION_DENIED"):
        connect(RUN_TOKEN).upload(offset(1), "forbidden")
    with pytest.raises(Refusal, match=r"^UNAUTHENTICATED"):
        connect(None).run("sums", PAIR)


@pytest.mark.parametrize("side", ["released_client", "todays_client"])
def test_both_servers_describe_themselves_alike(request, side, kind, released_server, todays_server):
    connect = request.getfixturevalue(side)
    old, new = (
        connect(each, kind, token=RUN_TOKEN).server_info() for each in (released_server, todays_server)
    )
    assert (new.device, new.backend, new.uploads) == (old.device, old.backend, old.uploads)
    assert old.limits["max-tensor-bytes"] == 32 << 20
    assert old.limits.items() <= new.limits.items()
