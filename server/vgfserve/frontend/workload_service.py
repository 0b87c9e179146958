"""The servicer of `vgfserve.v1.WorkloadService`."""

from typing import Any

import grpc

from vgfclient.shared import SERVICE, parse, pb
from vgfserve import __version__
from vgfserve.errors import InvalidRequestError, NotFoundError
from vgfserve.frontend.audit import audited
from vgfserve.frontend.backend import Backend
from vgfserve.frontend.messages import describe_model, describe_profile, read_shapes, start_upload
from vgfserve.frontend.run_stream import RunStream
from vgfserve.frontend.status import Call, reports_errors
from vgfserve.protocol.control import Load
from vgfserve.protocol.models import Model


class WorkloadServicer:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def add_to(self, server: grpc.aio.Server) -> None:
        def unary(method: Any, request: Any, response: Any) -> Any:
            return grpc.unary_unary_rpc_method_handler(method, request.FromString, response.SerializeToString)

        # The streams parse their own messages, to spare their bulk bytes two copies.
        handlers = {
            "RunWorkload": grpc.stream_stream_rpc_method_handler(self.RunWorkload),
            "UploadModel": grpc.stream_unary_rpc_method_handler(
                self.UploadModel, None, pb.UploadModelResponse.SerializeToString
            ),
            "GetModel": unary(self.GetModel, pb.GetModelRequest, pb.GetModelResponse),
            "ListModels": unary(self.ListModels, pb.ListModelsRequest, pb.ListModelsResponse),
            "DeleteModel": unary(self.DeleteModel, pb.DeleteModelRequest, pb.DeleteModelResponse),
            "GetServerInfo": unary(self.GetServerInfo, pb.GetServerInfoRequest, pb.GetServerInfoResponse),
            "LoadModel": unary(self.LoadModel, pb.LoadModelRequest, pb.LoadModelResponse),
            "UnloadModel": unary(self.UnloadModel, pb.UnloadModelRequest, pb.UnloadModelResponse),
            "PinModel": unary(self.PinModel, pb.PinModelRequest, pb.PinModelResponse),
            "RollbackModel": unary(self.RollbackModel, pb.RollbackModelRequest, pb.RollbackModelResponse),
            "ProfileModel": unary(self.ProfileModel, pb.ProfileModelRequest, pb.ProfileModelResponse),
        }
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE, handlers)])

    @reports_errors
    async def RunWorkload(self, _requests: Any, context: Call) -> None:
        await RunStream(self._backend, context).serve()

    @reports_errors
    async def UploadModel(self, requests: Any, context: Call) -> pb.UploadModelResponse:
        with self._backend.streams.upload(), audited("upload", context) as audit:
            return await self._upload(requests, audit)

    async def _upload(self, requests: Any, audit: dict[str, object]) -> pb.UploadModelResponse:
        header, data = parse(pb.UploadModelRequest, await anext(requests, b""))
        audit["model"] = header.name
        if not header.files.HasField("model"):
            raise InvalidRequestError("the first message of an upload must describe its files")
        async with start_upload(self._backend.models, header.files, header.name) as upload:
            if missing := await upload.begin():
                audit.clear()
                return pb.UploadModelResponse(missing=missing)
            await upload.write(data)
            async for raw in requests:
                await upload.write(parse(pb.UploadModelRequest, raw)[1])
            model = await upload.finish()
        audit |= {"model": str(model.id), "digest": model.id.digest}
        return pb.UploadModelResponse(model=await self._describe(model))

    @reports_errors
    async def GetModel(self, request: pb.GetModelRequest, _context: Call) -> pb.GetModelResponse:
        model = await self._backend.models.resolve(request.model)
        return pb.GetModelResponse(
            model=describe_model(model) if request.brief else await self._describe(model)
        )

    @reports_errors
    async def ListModels(self, _request: pb.ListModelsRequest, _context: Call) -> pb.ListModelsResponse:
        listing = await self._backend.models.listing()
        return pb.ListModelsResponse(
            models=[describe_model(model, listing.standing(model)) for model in listing.models],
            broken=[
                pb.BrokenModel(name=name, version=number, reason=reason)
                for (name, number), reason in listing.broken.items()
            ],
        )

    @reports_errors
    async def DeleteModel(self, request: pb.DeleteModelRequest, _context: Call) -> pb.DeleteModelResponse:
        await self._backend.models.delete(request.model)
        return pb.DeleteModelResponse()

    @reports_errors
    async def LoadModel(self, request: pb.LoadModelRequest, _context: Call) -> pb.LoadModelResponse:
        model = await self._backend.models.load(request.model, Load())
        return pb.LoadModelResponse(model=await self._describe(model))

    @reports_errors
    async def UnloadModel(self, request: pb.UnloadModelRequest, _context: Call) -> pb.UnloadModelResponse:
        if not await self._backend.models.unload(request.model):
            raise NotFoundError(f"there is no model {request.model!r}")
        return pb.UnloadModelResponse()

    @reports_errors
    async def PinModel(self, request: pb.PinModelRequest, _context: Call) -> pb.PinModelResponse:
        models = self._backend.models
        model = await (models.clear_pin if request.clear else models.pin_version)(request.model)
        return pb.PinModelResponse(model=await self._describe(model))

    @reports_errors
    async def RollbackModel(
        self, request: pb.RollbackModelRequest, _context: Call
    ) -> pb.RollbackModelResponse:
        model = await self._backend.models.roll_back(request.model)
        return pb.RollbackModelResponse(model=await self._describe(model))

    async def _describe(self, model: Model) -> pb.Model:
        name = model.id.name
        return describe_model(model, await self._backend.models.standing(name) if name else None)

    @reports_errors
    async def ProfileModel(self, request: pb.ProfileModelRequest, _context: Call) -> pb.ProfileModelResponse:
        model = await self._backend.models.resolve(request.model)
        shapes = read_shapes(request.inputs, model.description.method(request.method))
        profile = await self._backend.intake.profile(model, request.method, request.batch_size or 1, shapes)
        return describe_profile(profile)

    @reports_errors
    async def GetServerInfo(
        self, _request: pb.GetServerInfoRequest, _context: Call
    ) -> pb.GetServerInfoResponse:
        device = self._backend.device
        return pb.GetServerInfoResponse(
            version=__version__,
            device=pb.Device(
                name=device.name,
                type=device.kind,
                driver=device.driver,
                vulkan_version=device.api_version,
                memory_bytes=device.memory_bytes,
                cooperative_matrix=device.cooperative_matrix,
            ),
            backend=device.backend,
            uploads=self._backend.settings.uploads,
            limits=self._backend.settings.limits(),
            precision=device.precision,
        )
