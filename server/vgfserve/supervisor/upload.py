"""One upload: receives a model straight to disk, has it checked and warmed, and only then stores it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Self, TypeVar

from vgfserve.errors import ForbiddenError, InvalidRequestError, LimitError
from vgfserve.protocol.control import File, Load, with_warnings
from vgfserve.protocol.engine import StagedFiles
from vgfserve.protocol.models import FORWARD, RUN, Description, Model, ModelId
from vgfserve.protocol.settings import MIB, Settings, Uploads
from vgfserve.store.names import Record
from vgfserve.store.references import check_digest
from vgfserve.store.staging import Announced, Staging
from vgfserve.store.store import Store
from vgfserve.supervisor.load_config import read_load_config
from vgfserve.supervisor.loader import Loader
from vgfserve.supervisor.registry import Registry
from vgfserve.supervisor.statistics import Statistics
from vgfserve.supervisor.succession import Arrival, Succession

log = logging.getLogger(__name__)

_Result = TypeVar("_Result")

# Modules are read into memory whole, and each takes a file descriptor on its way in.
_MAX_MODULES = 256
_MAX_MODULE_BYTES = 64 * MIB


class Upload:
    """Leaving the `with` block discards whatever did not reach the store."""

    def __init__(
        self,
        store: Store,
        settings: Settings,
        loader: Loader,
        registry: Registry,
        statistics: Statistics,
        files: tuple[File, Sequence[tuple[str, File]]],
        name: str,
        abandoned: Callable[["asyncio.Task[Model]"], None],
    ) -> None:
        """`files` are the model's and its modules'. `abandoned` gets what outlasts the client."""
        model, modules = files
        announced = [
            Announced(size, check_digest(digest) if digest or not attached else "", attached)
            for size, digest, attached in (model, *(file for _, file in modules))
        ]
        settings.check_model(sum(file.size for file in announced))
        if len(modules) > _MAX_MODULES or any(file.size > _MAX_MODULE_BYTES for _, file in modules):
            raise LimitError(
                f"the limit on bound modules is {_MAX_MODULES}, of {_MAX_MODULE_BYTES} bytes each"
            )
        self._store = store
        self._settings = settings
        self._loader = loader
        self._registry = registry
        self._statistics = statistics
        self._name = name
        self._succession = Succession(store, registry, name, strict=settings.strict_versions)
        self._abandoned = abandoned
        self._remaining = sum(file.size for file in announced if file.attached)
        self._staging = Staging(store, announced, [name for name, _ in modules])
        self._finishing: asyncio.Task[Model] | None = None
        # One thread, so that the clean-up after a cancellation comes after the write that was under way.
        self._thread = ThreadPoolExecutor(1, "vgf-upload")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._finishing and not self._finishing.done():
            self._finishing.add_done_callback(self._discard)
            self._abandoned(self._finishing)
        else:
            self._discard()

    async def begin(self) -> list[str]:
        return await self._call(self._staging.begin)

    async def write(self, data: bytes | memoryview) -> None:
        if len(data) > self._remaining:
            raise InvalidRequestError("the upload holds more bytes than its files' sizes say")
        self._remaining -= len(data)
        if data:
            await self._call(lambda: self._staging.write(memoryview(data)))

    async def finish(self) -> Model:
        """For a client's upload, which takes the next version of its name, if it has one."""
        return await self._outlast_client(self._finish_upload())

    async def finish_load(self, version: int, load: Load, is_to_serve: bool) -> Model:
        """For a model of a KServe load, which names its version and may replace it."""
        return await self._outlast_client(self._finish_load(version, load, is_to_serve))

    async def finish_unnamed(self, arrival: Arrival) -> Model:
        """For a version in the model folder, which is warmed for its name but stored without it."""
        check = partial(self._succession.check_folder_file, arrival)
        record, description, warnings = await self._keep(check, self._staging.commit)
        return self._announce(record, description, warnings)

    async def _outlast_client(self, finishing: Coroutine[None, None, Model]) -> Model:
        """Once all has arrived, the upload goes on even if the client leaves."""
        self._finishing = asyncio.create_task(finishing)
        return await asyncio.shield(self._finishing)

    async def _finish_upload(self) -> Model:
        async def check(description: Description) -> list[str]:
            self._check_policy(description)
            return await self._succession.check_upload(description) if self._name else []

        record, description, warnings = await self._keep(check, partial(self._staging.commit, self._name))
        self._publish(record, description)
        if self._name:
            warnings += await self._succession.check_pin(record)
        return self._announce(record, description, warnings)

    async def _finish_load(self, version: int, load: Load, is_to_serve: bool) -> Model:
        config = await asyncio.to_thread(read_load_config, self._name, load)

        async def check(description: Description) -> list[str]:
            self._check_policy(description)
            if config:
                config.bind(description)
            return await self._succession.check_load(version, description, is_to_serve=is_to_serve)

        replace = not self._settings.strict_versions
        commit = partial(self._staging.commit, self._name, version, replace=replace, prefer=is_to_serve)
        record, description, warnings = await self._keep(check, commit)
        if is_to_serve:
            self._registry.configure(self._name, config)
        self._publish(record, description)
        return self._announce(record, description, warnings)

    async def _keep(
        self, check: Callable[[Description], Awaitable[list[str]]], commit: Callable[[], Record]
    ) -> tuple[Record, Description, list[str]]:
        """Also returns the warnings of `check`, which may refuse the model instead."""
        if self._remaining:
            raise InvalidRequestError(f"the upload is cut short: {self._remaining} more bytes were expected")
        staged = await self._call(self._seal)
        digest, name, loader = self._staging.manifest.digest, self._name, self._loader
        with loader.holding(digest):
            try:
                description = await loader.open(digest, staged)
                warnings = await check(description)
                await self._call(lambda: self._check(description))
                syncing = self._thread.submit(self._staging.sync)  # the disk works while the model warms
                await loader.warm(digest, staged, named=bool(name), replaces=self._registry.routes.get(name))
                await asyncio.wrap_future(syncing)
                record = await self._call(commit)
            except Exception:
                if not await self._call(lambda: digest in self._store.manifests):
                    loader.discard(digest)
                raise
            loader.keep(digest, named=bool(name))
        self._registry.soundness.vouch(digest)
        return record, description, warnings

    def _publish(self, record: Record, description: Description) -> None:
        self._registry.unloaded.discard(self._name)
        self._registry.forget(self._name)
        model = str(ModelId(record.name, record.version, record.digest))
        log.info("model stored", extra={"model": model, "digest": record.digest, "bytes": description.size})

    def _announce(self, record: Record, description: Description, warnings: list[str]) -> Model:
        self._statistics.announce(self._name)
        model = with_warnings(self._registry.model_of(record, description), warnings)
        for warning in model.description.warnings:
            log.warning(
                "model has a warning", extra={"model": self._name or record.digest, "warning": warning}
            )
        return model

    def _check_policy(self, description: Description) -> None:
        if description.has_shaders:
            check_shaders_are_allowed(self._settings)

    def _seal(self) -> StagedFiles:
        staging = self._staging
        staging.seal()
        # What is announced of a file that the store has already need not be true.
        sizes = {digest: path.stat().st_size for digest, path in staging.paths.items()}
        if any(sizes[module.digest] > _MAX_MODULE_BYTES for module in staging.manifest.modules):
            raise LimitError(f"the limit on a bound module is {_MAX_MODULE_BYTES} bytes")
        return StagedFiles(staging.manifest.encode(), dict(staging.paths))

    def _check(self, description: Description) -> None:
        methods = description.methods
        # A program that `run` takes as a VGF is of use even if its float edges are too large for `call`.
        is_one_vgf = RUN in methods and methods[RUN] != methods.get(FORWARD)
        for method in [methods[RUN]] if is_one_vgf else methods.values():
            for spec in (*method.inputs, *method.outputs):
                self._settings.check_tensor(spec.name, spec.static_bytes)
        self._store.quarantine.check(description.digest, description.has_shaders)

    def _call(self, function: Callable[[], _Result]) -> "asyncio.Future[_Result]":
        return asyncio.wrap_future(self._thread.submit(function))

    def _discard(self, finished: "asyncio.Task[Model] | None" = None) -> None:
        if finished and not finished.cancelled():
            finished.exception()  # its client has left, and asyncio would log it as never retrieved
        self._thread.submit(self._staging.close)
        self._thread.shutdown(wait=False)


def check_shaders_are_allowed(settings: Settings) -> None:
    if settings.uploads is not Uploads.ALL:
        raise ForbiddenError("the model has shaders, and this server takes only graphs (--uploads graphs)")
