"""KServe names a model in two fields."""

from vgfserve.serving import Model, Service


async def find_model(service: Service, name: str, version: str) -> Model:
    unversioned = not version or (version == "0" and ":" in name)  # as an unnamed model is reported
    reference = name if unversioned else f"{name}:{version}"
    return service.lookup(reference) or await service.resolve(reference)


def name_of(model: Model) -> str:
    return model.name or model.digest
