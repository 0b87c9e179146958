"""The servicer of `vgfserve.v1.WorkloadService`."""

from typing import Any

import grpc

from vgfclient import _wire
from vgfclient._generated import workload_service_pb2 as pb
from vgfserve import __version__
from vgfserve.rpc.access import Access
from vgfserve.rpc.messages import describe_model, start_upload
from vgfserve.rpc.run_stream import RunStream
from vgfserve.rpc.status import Call, reports_errors
from vgfserve.serving import InvalidRequestError, Service


class WorkloadServicer:
    def __init__(self, service: Service, access: Access) -> None:
        self._service = service
        self._access = access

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
        }
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(_wire.SERVICE, handlers)])

    @reports_errors
    async def RunWorkload(self, _requests: Any, context: Call) -> None:
        await RunStream(self._service, self._access, context).serve()

    @reports_errors
    async def UploadModel(self, requests: Any, _context: Call) -> pb.UploadModelResponse:
        with self._service.upload_slot():
            return await self._upload(requests)

    async def _upload(self, requests: Any) -> pb.UploadModelResponse:
        header, data = _wire.parse(pb.UploadModelRequest, await anext(requests, b""))
        if not header.files.HasField("model"):
            raise InvalidRequestError("the first message of an upload must describe its files")
        await self._service.started.wait()
        with start_upload(self._service, header.files, header.name) as upload:
            if missing := await upload.begin():
                return pb.UploadModelResponse(missing=missing)
            await upload.write(data)
            async for raw in requests:
                await upload.write(_wire.parse(pb.UploadModelRequest, raw)[1])
            model = await self._service.catalog.finish_upload(upload, header.name)
        return pb.UploadModelResponse(model=describe_model(model, self._service))

    @reports_errors
    async def GetModel(self, request: pb.GetModelRequest, _context: Call) -> pb.GetModelResponse:
        return pb.GetModelResponse(
            model=describe_model(await self._service.resolve(request.model), self._service)
        )

    @reports_errors
    async def ListModels(self, _request: pb.ListModelsRequest, _context: Call) -> pb.ListModelsResponse:
        await self._service.started.wait()
        models, broken = await self._service.catalog.listing()
        return pb.ListModelsResponse(
            models=[describe_model(model, self._service) for model in models],
            broken=[
                pb.BrokenModel(name=name, version=number, reason=reason)
                for (name, number), reason in broken.items()
            ],
        )

    @reports_errors
    async def DeleteModel(self, request: pb.DeleteModelRequest, _context: Call) -> pb.DeleteModelResponse:
        await self._service.delete(request.model)
        return pb.DeleteModelResponse()

    @reports_errors
    async def GetServerInfo(
        self, _request: pb.GetServerInfoRequest, _context: Call
    ) -> pb.GetServerInfoResponse:
        device = self._service.context.info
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
            backend=self._service.context.backend,
            uploads=self._service.settings.uploads,
            limits=self._service.settings.limits(),
        )
