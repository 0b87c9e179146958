"""KServe names a model in two fields."""

from vgfserve.frontend.control import Models
from vgfserve.protocol.models import Model


async def find_model(models: Models, name: str, version: str) -> Model:
    unversioned = not version or (version == "0" and ":" in name)  # as an unnamed model is reported
    reference = name if unversioned else f"{name}:{version}"
    return models.routes.get(reference) or await models.resolve(reference)


def name_of(model: Model) -> str:
    return model.id.name or model.id.digest
