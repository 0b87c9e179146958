import pytest

from tests.support.stand_in_models import adder
from tests.support.streams import refused


def test_a_profile_is_of_the_batch_size_asked_for(stand_in_client):
    assert stand_in_client.profile("plus1").batch_size == 1
    assert stand_in_client.profile("plus1", method="forward", batch_size=4).batch_size == 4
    with refused("INVALID_ARGUMENT", "no method 'decode'"):
        stand_in_client.profile("plus1", method="decode")
    with refused("INVALID_ARGUMENT", "cannot have 0 rows"):
        stand_in_client.profile("plus1", batch_size=0)


@pytest.mark.parametrize(
    ("shapes", "fault"),
    [(None, "got none"), ({"input_0": (3, 5)}, "needs a shape that fits"), ({"x": (3, 2)}, "no input 'x'")],
)
def test_a_dynamic_model_needs_shapes_that_fit(stand_in_client, shapes, fault):
    model = stand_in_client.upload(adder(1, shape=(-1, 2)))
    assert stand_in_client.profile(model, shapes={"input_0": (3, 2)}).batch_size == 1
    with refused("INVALID_ARGUMENT", fault):
        stand_in_client.profile(model, shapes=shapes)
