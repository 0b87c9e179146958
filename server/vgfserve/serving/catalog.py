"""Changes to the set of models: uploads, deletions, loads and unloads."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from vgfserve.runtime import WorkloadError
from vgfserve.serving.content import Content, Shapes
from vgfserve.serving.errors import ForbiddenError, PreconditionError, ServingError
from vgfserve.serving.folder import Folder
from vgfserve.serving.lane import Lane
from vgfserve.serving.metrics import Metrics
from vgfserve.serving.model import Model
from vgfserve.serving.quarantine import Quarantine
from vgfserve.serving.references import Reference, check_name, parse_reference
from vgfserve.serving.registry import Registry
from vgfserve.serving.scheduler import Scheduler
from vgfserve.serving.settings import MIB, Settings, Uploads
from vgfserve.serving.store import Store
from vgfserve.serving.upload import File, Upload

log = logging.getLogger(__name__)

_IN_USE_SECONDS = 5.0


class Catalog:
    def __init__(
        self, store: Store, quarantine: Quarantine, scheduler: Scheduler, settings: Settings, metrics: Metrics
    ) -> None:
        self.registry = Registry(store, metrics, lambda old, new: self._warm(new.content, new.name))
        root = settings.models
        self.folder = Folder(root, store, self.registry, self._load_file) if root else None
        self._store = store
        self._quarantine = quarantine
        self._scheduler = scheduler
        self._settings = settings
        self._metrics = metrics

    def start_upload(self, model: File, modules: Sequence[tuple[str, File]] = (), name: str = "") -> Upload:
        """For a client's files. Whatever can be refused before they are sent is refused here."""
        if self._settings.uploads is Uploads.NONE:
            raise ForbiddenError("this server takes no uploads (--uploads none)")
        if modules:
            self._check_shaders_are_allowed()
        if name:
            check_name(name)
            self._check_not_in_folder(name)
        return Upload(self._store, self._settings, model, modules)

    async def finish_upload(self, upload: Upload, name: str = "", version: int = 0) -> Model:
        """Returns once the model is durable and warm. One that cannot run is not kept."""
        content = await upload.open()
        if content.has_shaders:
            self._check_shaders_are_allowed()
        # A client that leaves must not cut this short between storing the model and checking it.
        storing = asyncio.create_task(self._store_and_name(upload, content, name, version))
        storing.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(storing)

    async def delete(self, text: str) -> None:
        reference = parse_reference(text)
        for name, records in self.registry.folder.items():
            if name == reference.name or reference.digest in [record.digest for record in records]:
                self._check_not_in_folder(name)
        digests = await asyncio.to_thread(self._delete, reference)
        self.registry.forget(reference.name, digests)
        for digest in digests:
            self._scheduler.cache.retire(digest)
        log.info("model deleted", extra={"model": str(reference)})

    async def load(self, name: str) -> None:
        check_name(name)
        if self.folder:
            await self.folder.scan(retry=name)
            for (owner, _), problem in self.folder.problems.items():
                if owner == name:
                    raise PreconditionError(problem)
        self.registry.unloaded.discard(name)
        await self.registry.refresh()
        await self._warm((await self.registry.resolve(name)).content, name)

    async def unload(self, name: str) -> None:
        check_name(name)
        records = await asyncio.to_thread(self.registry.versions, name)
        if records:
            self.registry.unloaded.add(name)
            self.registry.forget(name)
        for record in records:
            self._scheduler.cache.retire(record.digest)

    async def listing(self) -> tuple[list[Model], dict[tuple[str, int], str]]:
        """The models, and by name and version why others cannot be served."""
        models, broken = [], self.folder.problems if self.folder else {}
        for record in await asyncio.to_thread(self.registry.records):
            try:
                models.append(await self.registry.open(record))
            except (ServingError, WorkloadError) as error:
                broken[record.name or record.digest, record.version] = str(error)
        return models, broken

    async def _store_and_name(self, upload: Upload, content: Content, name: str, version: int) -> Model:
        model = await self._keep(upload, content, name, version)
        self.registry.unloaded.discard(name)
        self.registry.forget(name)
        log.info("model stored", extra={"model": str(model), "digest": model.digest, "bytes": model.size})
        return model

    async def _load_file(self, path: Path, name: str) -> str:
        with (
            path.open("rb") as file,
            Upload(self._store, self._settings, File(path.stat().st_size), ()) as upload,
        ):
            await upload.begin()
            while data := await asyncio.to_thread(file.read, 8 * MIB):
                await upload.write(data)
            return (await self._keep(upload, await upload.open(), name, None)).digest

    async def _keep(self, upload: Upload, content: Content, name: str, version: int | None) -> Model:
        """Stores and warms a model that is to serve as `name`. Version None leaves it unnamed."""
        for spec in (*content.inputs, *content.outputs):
            self._settings.check_tensor(spec.name, spec.static_bytes)
        reference, is_new = Reference(digest=content.digest), False
        try:
            with self._store.pinned(content.digest):
                await asyncio.to_thread(self._quarantine.check, content.digest, content.has_shaders)
                is_new = await upload.commit(content)
                content = await self.registry.adopt(content)
                await self._warm(content, name)
                if name and version is not None:
                    record = await asyncio.to_thread(self._store.publish, content.digest, name, version)
                else:
                    record = await asyncio.to_thread(self._store.find, reference)
                return Model(record, content, self._metrics)
        except Exception:
            if is_new and not self._store.is_pinned(content.digest):
                self._scheduler.cache.retire(content.digest)
                with suppress(ServingError, OSError):
                    await asyncio.to_thread(self._store.delete, reference)
            raise

    async def _warm(self, content: Content, name: str) -> None:
        """A named model is expected to get traffic, so it is also run once and given larger batch sizes."""
        cache, growth = self._scheduler.cache, self._scheduler.growth
        old = self.registry.routes.get(name)
        for shapes in self._shapes_to_warm(content, old):
            lane: Lane = cache.lane(content, shapes, shapes, rehearse=bool(name))
            lane.entry.retired = False
            with cache.holding(lane):
                error = await asyncio.shield(lane.loading)
                if error and not shapes:  # the old version's shapes need not suit the new one
                    raise error
                if name:
                    growth.want(lane)
                    await growth.reach(lane, _batch_in_use(old))
        if old and old.digest != content.digest:
            growth.forget(old.digest)

    def _shapes_to_warm(self, content: Content, old: Model | None) -> list[Shapes]:
        if not content.workload.dynamic:
            return [()]
        entry = old and self._scheduler.cache.entries.get(old.digest)
        return list({lane.shapes for lane in entry.lanes.values() if lane.shapes}) if entry else []

    def _delete(self, reference: Reference) -> set[str]:
        digests = self._store.delete(reference)
        for digest in digests:
            self._quarantine.lift(digest)
        return digests

    def _check_shaders_are_allowed(self) -> None:
        if self._settings.uploads is not Uploads.ALL:
            raise ForbiddenError(
                "the model has shaders, and this server takes only graphs (--uploads graphs)"
            )

    def _check_not_in_folder(self, name: str) -> None:
        if name in self.registry.folder:
            raise PreconditionError(f"{name!r} is served from the model folder (--models); change it there")


def _batch_in_use(old: Model | None) -> int:
    """A busy version's successor must take its batches, or the switch would cut throughput for a while."""
    if old and time.time() - old.usage.last_used < _IN_USE_SECONDS:
        return max(old.usage.batches)
    return 1
