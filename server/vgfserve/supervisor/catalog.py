"""What is served under which name, and every change to that."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager

from vgfserve.errors import ForbiddenError, NotFoundError, PreconditionError, ServiceError, as_service_error
from vgfserve.protocol.control import File, Listing
from vgfserve.protocol.models import Model
from vgfserve.protocol.settings import Uploads
from vgfserve.store.names import Record
from vgfserve.store.references import check_name, parse_reference
from vgfserve.store.store import Store
from vgfserve.store.watched_folder import Version
from vgfserve.supervisor.engines import Engines
from vgfserve.supervisor.folder import Folder
from vgfserve.supervisor.front_ends import FrontEnds
from vgfserve.supervisor.loader import Loader
from vgfserve.supervisor.registry import Registry
from vgfserve.supervisor.tree import Tree
from vgfserve.supervisor.upload import Upload, check_shaders_are_allowed

log = logging.getLogger(__name__)

_MAX_ABANDONED_UPLOADS = 2


class Catalog:
    def __init__(self, store: Store, tree: Tree, engines: Engines, front_ends: FrontEnds) -> None:
        settings, statistics = tree.settings, tree.statistics
        self.started = asyncio.Event()  # the model folder has been loaded
        self._store = store
        self._settings = settings
        self._statistics = statistics
        self._loader = Loader(tree, engines, front_ends)
        self._abandoned: list[asyncio.Task[Model]] = []
        self._registry = Registry(store, self._loader, statistics, settings.poll_seconds, front_ends)
        self.routes = self._registry.routes
        self._folder = settings.models and Folder(
            settings.models, settings.poll_seconds, store, self._registry, self._upload
        )

    @property
    def folder_problems(self) -> dict[Version, str]:
        return self._folder.problems if self._folder else {}

    @property
    def source_problem(self) -> str:
        return self._folder.source_problem if self._folder else ""

    @property
    def is_ready(self) -> bool:
        return True

    async def resolve(self, reference: str) -> Model:
        await self.started.wait()
        return self.routes.get(reference) or await self._registry.resolve(reference)

    async def versions(self, name: str) -> list[int]:
        return [record.version for record in await asyncio.to_thread(self._registry.versions, name)]

    async def listing(self) -> Listing:
        await self.started.wait()
        models, broken = [], self.folder_problems
        for record, fault in await asyncio.to_thread(self._check_records):
            try:
                if fault:
                    raise fault
                models.append(self._registry.model_of(record, await self._loader.describe(record.digest)))
            except NotFoundError:
                pass  # it was deleted meanwhile
            except ServiceError as error:
                broken[record.name or record.digest, record.version] = str(error)
        return Listing(models, broken, frozenset(self._registry.unloaded))

    def pinning(self, digest: str) -> AbstractContextManager[None]:
        return self._store.pinning(digest)

    async def uploading(
        self, model: File, modules: Sequence[tuple[str, File]] = (), name: str = ""
    ) -> Upload:
        await self.started.wait()
        if self._settings.uploads is Uploads.NONE:
            raise ForbiddenError("this server takes no uploads (--uploads none)")
        if modules:
            check_shaders_are_allowed(self._settings)
        if name:
            check_name(name)
            self._check_not_in_folder(name)
        return self._upload(model, name, modules)

    async def delete(self, reference: str) -> None:
        await self.started.wait()
        parsed = parse_reference(reference)
        for name, records in self._registry.folder.items():
            if name == parsed.name or parsed.digest in [record.digest for record in records]:
                self._check_not_in_folder(name)
        digests = await asyncio.to_thread(self._store.delete, parsed)
        self._registry.forget(parsed.name, digests)
        for digest in digests:
            self._loader.discard(digest)
        log.info("model deleted", extra={"model": str(parsed)})

    async def load(self, name: str) -> None:
        check_name(name)
        if self._folder:
            # The scan serves every name, so it goes on even if this client leaves.
            await asyncio.shield(self._folder.scan(retry=name))
            for (owner, _), problem in self._folder.problems.items():
                if owner == name:
                    raise PreconditionError(problem)
        self._registry.unloaded.discard(name)
        await self._registry.refresh()
        model = await self._registry.resolve(name)
        with self._loader.holding(model.id.digest):
            await self._loader.warm(model.id.digest, named=True, replaces=model)
            self._loader.keep(model.id.digest, named=True)

    async def unload(self, name: str) -> None:
        check_name(name)
        records = await asyncio.to_thread(self._registry.versions, name)
        if records:
            self._registry.unloaded.add(name)
            self._registry.forget(name)
        for record in records:
            self._loader.unload(record.digest)

    async def follow_folder(self) -> None:
        try:
            if self._folder:
                await self._folder.scan()
        finally:
            self.started.set()

    async def follow_store(self) -> None:
        """Takes up what other replicas have uploaded, deleted, evicted and quarantined."""
        await self._registry.refresh()
        loader, quarantine = self._loader, self._store.quarantine
        loaded = await loader.open_models()
        # An upload is in the engine before it is in the store, and is held until then.
        settled = {digest for digest in loaded if not loader.is_held(digest)}
        stored, suspects = await asyncio.to_thread(
            lambda: (self._store.manifests.digests(), quarantine.suspects())
        )
        wanted = stored | {model.id.digest for model in self.routes.values()}
        wanted |= {record.digest for records in self._registry.folder.values() for record in records}
        for digest in settled - wanted:
            loader.discard(digest)
        for digest in loaded & suspects & stored:
            if await asyncio.to_thread(quarantine.holds, digest, (await loader.describe(digest)).has_shaders):
                loader.unload(digest)
        loader.forget_all_but(wanted)

    def _upload(self, model: File, name: str, modules: Sequence[tuple[str, File]] = ()) -> Upload:
        return Upload(
            self._store,
            self._settings,
            self._loader,
            self._registry,
            self._statistics,
            (model, modules),
            name,
            self._go_on_with,
        )

    def _go_on_with(self, finishing: "asyncio.Task[Model]") -> None:
        """An upload whose client has left. Only the newest few go on, or they could hold up others."""
        self._abandoned = [task for task in self._abandoned if not task.done()] + [finishing]
        if len(self._abandoned) > _MAX_ABANDONED_UPLOADS:
            self._abandoned.pop(0).cancel()

    def _check_records(self) -> list[tuple[Record, ServiceError | None]]:
        """Each record, with what is wrong with its files. One fault spoils no other entry."""
        records, unreadable = self._registry.survey()
        checked: list[tuple[Record, ServiceError | None]] = [
            (Record(name, 0, "", 0.0), as_service_error(error)) for name, error in unreadable.items()
        ]
        sound: set[str] = set()
        for record in records:
            try:
                if record.digest not in sound:
                    self._store.check(record)
                    sound.add(record.digest)
                checked.append((record, None))
            except (ServiceError, OSError) as error:
                checked.append((record, as_service_error(error)))
        return checked

    def _check_not_in_folder(self, name: str) -> None:
        if name in self._registry.folder:
            raise PreconditionError(f"{name!r} is served from the model folder (--models); change it there")
