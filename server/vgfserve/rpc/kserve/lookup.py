"""KServe names a model in two fields."""

from vgfserve.serving import Model, Service


async def find_model(service: Service, name: str, version: str) -> Model:
    reference = f"{name}:{version}" if version else name
    return service.lookup(reference) or await service.resolve(reference)


def name_of(model: Model) -> str:
    return model.name or model.digest
