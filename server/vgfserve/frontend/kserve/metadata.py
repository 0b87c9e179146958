"""Health, metadata, configuration and statistics."""

from typing import Any

from vgfserve import __version__
from vgfserve.errors import ServiceError
from vgfserve.frontend.backend import Backend
from vgfserve.frontend.status import reports_errors
from vgfserve.protocol.counts import Usage
from vgfserve.protocol.models import Config, Method, Model
from vgfserve.protocol.tensors import TensorSpec
from vgfserve.signatures import Shape

from ._generated import inference_pb2 as pb
from .interfaces import advertised
from .lookup import find_model, name_of
from .tensors import DATATYPES

_PLATFORM = "vgf"
_EXTENSIONS = (
    "binary_tensor_data",
    "classification",
    "model_configuration",
    "model_repository",
    "parameters",
    "schedule_policy",
    "sequence",
    "sequence(string_id)",
    "statistics",
)


def _method_of(model: Model) -> Method:
    return interface.method if (interface := advertised(model)) else model.run_method


def _shape(config: Config, spec: TensorSpec) -> Shape:
    if config.first_axis_is_batch and spec.shape[:1] in ((1,), (-1,)):
        return -1, *spec.shape[1:]
    return spec.shape if config.max_batch_size == 0 and not config.first_axis_is_batch else (-1, *spec.shape)


def _metadata(config: Config, spec: TensorSpec) -> dict[str, Any]:
    return {"name": spec.name, "datatype": DATATYPES[spec.dtype], "shape": _shape(config, spec)}


def _configuration(config: Config, spec: TensorSpec) -> dict[str, Any]:
    dims = _shape(config, spec)[0 if config.max_batch_size == 0 else 1 :]
    return {"name": spec.name, "data_type": f"TYPE_{DATATYPES[spec.dtype]}", "dims": dims}


def _duration(count: int, seconds: float) -> pb.StatisticDuration:
    return pb.StatisticDuration(count=count, ns=int(seconds * 1e9))


def _statistics(model: Model, usage: Usage) -> pb.ModelStatistics:
    return pb.ModelStatistics(
        name=name_of(model),
        version=str(model.id.version),
        last_inference=int(usage.last_used * 1e3),
        inference_count=usage.rows,
        execution_count=usage.batches.total(),
        inference_stats=pb.InferStatistics(
            success=_duration(usage.successes, usage.total_seconds.total),
            fail=_duration(usage.failures.total(), usage.failure_seconds),
            queue=_duration(usage.successes, usage.queue_seconds.total),
            # The copies in and out are part of the one submission, so compute_infer includes them.
            compute_input=_duration(usage.successes, 0),
            compute_infer=_duration(usage.successes, usage.request_gpu_seconds),
            compute_output=_duration(usage.successes, 0),
            cache_hit=_duration(0, 0),
            cache_miss=_duration(0, 0),
        ),
        batch_stats=[
            pb.InferBatchStatistics(
                batch_size=rows, compute_infer=_duration(count, usage.batch_seconds[rows])
            )
            for rows, count in sorted(usage.batches.items())
        ],
    )


class Metadata:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._models = backend.models
        self._server = pb.ServerMetadataResponse(
            name="vgf-serve",
            version=__version__,
            extensions=(*_EXTENSIONS, "system_shared_memory") if backend.regions.enabled else _EXTENSIONS,
        )

    async def ServerLive(self, request: pb.ServerLiveRequest, context: Any) -> pb.ServerLiveResponse:
        return pb.ServerLiveResponse(live=self._backend.health.live)

    async def ServerReady(self, request: pb.ServerReadyRequest, context: Any) -> pb.ServerReadyResponse:
        return pb.ServerReadyResponse(ready=self._backend.health.ready)

    async def ServerMetadata(
        self, request: pb.ServerMetadataRequest, context: Any
    ) -> pb.ServerMetadataResponse:
        return self._server

    async def ModelReady(self, request: pb.ModelReadyRequest, context: Any) -> pb.ModelReadyResponse:
        try:
            await find_model(self._models, request.name, request.version)
        except ServiceError:
            return pb.ModelReadyResponse(ready=False)
        return pb.ModelReadyResponse(ready=self._backend.health.serving)

    @reports_errors
    async def ModelMetadata(self, request: pb.ModelMetadataRequest, context: Any) -> pb.ModelMetadataResponse:
        model = await find_model(self._models, request.name, request.version)
        every, method = model.id.name and not request.version, _method_of(model)
        return pb.ModelMetadataResponse(
            name=name_of(model),
            versions=map(str, await self._models.versions(model.id.name) if every else [model.id.version]),
            platform=_PLATFORM,
            inputs=[_metadata(model.config, spec) for spec in method.inputs],
            outputs=[_metadata(model.config, spec) for spec in method.outputs],
        )

    @reports_errors
    async def ModelConfig(self, request: pb.ModelConfigRequest, context: Any) -> pb.ModelConfigResponse:
        model = await find_model(self._models, request.name, request.version)
        method, settings, limit = _method_of(model), self._backend.settings, model.config.max_batch_size
        config = pb.ModelConfig(
            name=name_of(model),
            platform=_PLATFORM,
            backend=_PLATFORM,
            max_batch_size=settings.max_batch_size if limit is None else limit,
            input=[_configuration(model.config, spec) for spec in method.inputs],
            output=[_configuration(model.config, spec) for spec in method.outputs],
        )
        if model.description.state:
            idle = int(settings.max_sequence_idle_seconds * 1e6)
            config.sequence_batching.max_sequence_idle_microseconds = idle
        elif method.batchable:
            config.dynamic_batching.SetInParent()
        config.parameters["digest"].string_value = model.id.digest
        if precision := model.description.precision:
            config.parameters["precision"].string_value = precision
        for spec in (*method.inputs, *method.outputs):
            if spec.scale is not None:
                config.parameters[f"scale:{spec.name}"].string_value = str(spec.scale)
                config.parameters[f"zero_point:{spec.name}"].string_value = str(spec.zero_point)
        return pb.ModelConfigResponse(config=config)

    @reports_errors
    async def ModelStatistics(
        self, request: pb.ModelStatisticsRequest, context: Any
    ) -> pb.ModelStatisticsResponse:
        if not request.name:
            models = (await self._models.listing()).models
        else:
            models = [await find_model(self._models, request.name, request.version)]
            if not request.version and models[0].id.name == request.name:
                models = [
                    each for each in (await self._models.listing()).models if each.id.name == request.name
                ]
        usages = await self._models.usages([model.id for model in models])
        return pb.ModelStatisticsResponse(model_stats=map(_statistics, models, usages))
