"""ExecuTorch programs go wherever a VGF does."""

import json

import numpy as np
import pytest
import tritonclient.grpc as triton

from tests.support import pte
from tests.support.served import add, adder
from tests.support.server import wait_until
from vgfclient import InlineModel, Quantization


@pytest.fixture(scope="module")
def program():
    return pte.quantized_program(adder(160), [4], [4])


def test_an_upload_keeps_its_scales_and_zero_points(live_client, program):
    model = live_client.upload(program)
    assert model.inputs[0].quantization == Quantization(0.5, -128)
    assert model.outputs[0].quantization == Quantization(0.25, 3)
    assert add(live_client, model) == add(live_client, InlineModel(program)) == 160


def test_a_program_in_the_model_folder(live, live_client, program):
    path = live.folder / "exported.pte"
    path.write_bytes(program)
    wait_until(lambda: "exported" in [model.name for model in live_client.list_models()])
    assert add(live_client, "exported") == 160
    path.unlink()


def test_a_program_loaded_through_kserve(live, program):
    with triton.InferenceServerClient(live.address) as client:
        client.load_model("program", config="{}", files={"file:1/model.pte": program})
        parameters = client.get_model_config("program").config.parameters
    assert parameters["scale:input_0"].string_value == "0.5"
    assert parameters["zero_point:output_0"].string_value == "3"


def test_a_quantized_program_from_the_real_exporter(live_client, shared):
    case = shared / "cases" / "models" / "upscaler_int8"
    model = live_client.upload(shared / "files" / "pte" / "upscaler_int8.pte")
    (pixels,), (upscaled,) = model.inputs, model.outputs
    assert pixels.quantization == Quantization(0.0032106719445437193, -128)
    assert upscaled.quantization == Quantization(0.0035760141909122467, -128)
    outputs = live_client.run(model, {pixels.name: np.load(case / "input_0.npy")})
    np.testing.assert_array_equal(outputs[upscaled.name], np.load(case / "expected_0.npy"), strict=True)


@pytest.mark.parametrize("file", ["files/pte/warp_fp32.pte", "cases/models/warp_fp32/model.vgf"])
def test_an_exported_tensor_shader_between_two_graphs(live_client, shared, file):
    case = shared / "cases" / "models" / "warp_fp32"
    model = live_client.upload(shared / file)
    assert not model.batchable
    assert all(spec.quantization is None for spec in (*model.inputs, *model.outputs))
    inputs = {name: np.stack([np.load(case / f"{name}.npy")] * 2) for name in ("input_0", "input_1")}
    first, second = live_client.run(model, inputs)["output_0"]
    tolerance = json.loads((case / "case.json").read_text())["atol"]
    np.testing.assert_allclose(first, np.load(case / "expected_0.npy"), rtol=0, atol=tolerance)
    np.testing.assert_array_equal(second, first)
