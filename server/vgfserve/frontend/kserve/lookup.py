"""Finds a request's model, which KServe names in two fields."""

import math

from vgfserve.errors import InvalidRequestError
from vgfserve.frontend.control import Models
from vgfserve.protocol.models import Model

from ._generated import inference_pb2 as pb
from .interfaces import interface_for
from .tensors import DATATYPES


async def find_model(models: Models, name: str, version: str) -> Model:
    unversioned = not version or (version == "0" and ":" in name)  # as an unnamed model is reported
    reference = name if unversioned else f"{name}:{version}"
    return models.routes.get(reference) or await models.resolve(reference)


def name_of(model: Model) -> str:
    return model.id.name or model.id.digest


async def raw_input(models: Models, request: pb.ModelInferRequest, size: int) -> None:
    """Describes, in the request, an input that came as bare bytes: one row of the model's only one."""
    model = await find_model(models, request.model_name, request.model_version)
    specs = interface_for(model, "", (), ()).method.inputs
    if len(specs) != 1 or specs[0].shape.count(-1) > 1:
        raise InvalidRequestError(
            "a body with no JSON needs a model with one input, of one dynamic axis at most"
        )
    name, dtype, shape, *_ = specs[0]
    length = size // max(-math.prod(shape) * dtype.itemsize, 1)
    shape = tuple(length if each == -1 else each for each in shape)
    request.inputs.add(name=name, datatype=DATATYPES[dtype], shape=shape)
