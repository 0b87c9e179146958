"""What is served under which name, and every change to that."""

import asyncio
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager, nullcontext

from vgfserve.errors import ForbiddenError, InvalidRequestError, NotFoundError, PreconditionError
from vgfserve.protocol.control import File, Listing, Load, with_warnings
from vgfserve.protocol.models import Model
from vgfserve.protocol.settings import Uploads
from vgfserve.store.references import check_name, parse_reference
from vgfserve.store.store import Store
from vgfserve.store.watched_folder import Version
from vgfserve.supervisor.engines import Engines
from vgfserve.supervisor.folder import Folder
from vgfserve.supervisor.front_ends import FrontEnds
from vgfserve.supervisor.inventory import Inventory
from vgfserve.supervisor.load_config import read_load_config
from vgfserve.supervisor.loader import Loader
from vgfserve.supervisor.registry import Registry
from vgfserve.supervisor.rollouts import Rollouts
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
        self.registry = Registry(store, self._loader, statistics, settings.poll_seconds, front_ends)
        self.routes = self.registry.routes
        self._rollouts = Rollouts(store, self.registry, self._loader)
        self._inventory = Inventory(store, self.registry, strict=settings.strict_readiness)
        self.standing = self._inventory.standing
        self._folder = settings.models and Folder(
            settings.models,
            settings.poll_seconds,
            store,
            self.registry,
            self._upload,
            strict_versions=settings.strict_versions,
        )

    @property
    def folder_problems(self) -> dict[Version, str]:
        return self._folder.problems if self._folder else {}

    @property
    def all_folder_problems(self) -> dict[Version, str]:
        """With those of configurations, as version 0. Their models are served nonetheless."""
        configs = self._folder.config_problems if self._folder else {}
        return {(name, 0): problem for name, problem in configs.items()} | self.folder_problems

    @property
    def source_problem(self) -> str:
        return self._folder.source_problem if self._folder else ""

    @property
    def is_ready(self) -> bool:
        return self._inventory.is_ready

    async def resolve(self, reference: str) -> Model:
        await self.started.wait()
        with self._explaining(reference):
            return self.routes.get(reference) or await self.registry.resolve(reference)

    async def versions(self, name: str) -> list[int]:
        return [record.version for record in await asyncio.to_thread(self.registry.versions, name)]

    async def listing(self) -> Listing:
        await self.started.wait()
        return await self._inventory.listing(self.all_folder_problems)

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
        for name, records in self.registry.folder.items():
            if name == parsed.name or parsed.digest in [record.digest for record in records]:
                self._check_not_in_folder(name)
        digests = await asyncio.to_thread(self._store.delete, parsed)
        if parsed.is_bare:
            self.registry.configure(parsed.name, None)
        self.registry.forget(parsed.name, digests)
        for digest in digests:
            self._loader.discard(digest)
        log.info("model deleted", extra={"model": str(parsed)})

    async def load(self, name: str, load: Load) -> Model:
        await self.started.wait()
        check_name(name)
        config = await asyncio.to_thread(read_load_config, name, load)
        if self._folder:
            # The scan serves every name, so it goes on even if this client leaves.
            await asyncio.shield(self._folder.scan(retry=name))
        problems = [problem for (owner, _), problem in self.all_folder_problems.items() if owner == name]
        if problems and not await self.versions(name):
            raise PreconditionError("; ".join(problems))
        return with_warnings(await self._rollouts.load(name, config), problems)

    async def unload(self, name: str) -> bool:
        """Returns whether there is such a name."""
        await self.started.wait()
        check_name(name)
        exists = bool(await self.versions(name)) or name in (owner for owner, _ in self.folder_problems)
        if exists:
            await self._rollouts.unload(name)
        return exists

    async def pin(self, reference: str) -> Model:
        await self.started.wait()
        name, version, _ = parse_reference(reference)
        async with self._offering(name, lambda number: number == version):
            with self._explaining(reference):
                return await self._rollouts.pin(reference)

    async def clear_pin(self, name: str) -> Model:
        await self.started.wait()
        check_name(name)
        return await self._rollouts.clear_pin(name)

    async def roll_back(self, reference: str) -> Model:
        await self.started.wait()
        name, version, digest = parse_reference(reference)
        if digest:
            raise InvalidRequestError(f"expected a name to roll back, got {reference!r}")
        version = version or (await self.resolve(name)).id.version
        async with self._offering(name, lambda number: number < version):
            return await self._rollouts.roll_back(name, version)

    async def assess_readiness(self) -> None:
        problem = self.source_problem
        if not problem and not self.is_ready and self._folder and self._folder.is_loading:
            problem = "the model folder is loading"  # as after an outage. It does not count as empty
        await self._inventory.assess(self.folder_problems, self.all_folder_problems, problem)

    async def follow_folder(self) -> None:
        try:
            if self._folder:
                await self._folder.scan()
        finally:
            if not self.started.is_set():
                await self._start()

    async def follow_store(self) -> None:
        """Takes up what other replicas have uploaded, deleted, evicted and quarantined."""
        await self.registry.refresh()
        if self.started.is_set():
            await self.assess_readiness()
        loader, quarantine = self._loader, self._store.quarantine
        loaded = await loader.open_models()
        # An upload is in the engine before it is in the store, and is held until then.
        settled = {digest for digest in loaded if not loader.is_held(digest)}
        stored, suspects = await asyncio.to_thread(
            lambda: (self._store.manifests.digests(), quarantine.suspects())
        )
        wanted = stored | {model.id.digest for model in self.routes.values()}
        wanted |= {record.digest for records in self.registry.folder.values() for record in records}
        for digest in settled - wanted:
            loader.discard(digest)
        for digest in loaded & suspects & stored:
            if await asyncio.to_thread(quarantine.holds, digest, (await loader.describe(digest)).has_shaders):
                loader.unload(digest)
        loader.forget_all_but(wanted)
        self.registry.soundness.forget_all_but(wanted)

    async def _start(self) -> None:
        try:
            await self.assess_readiness()  # first, so that the first report of health is true
        finally:
            self.started.set()

    def _offering(self, name: str, suits: Callable[[int], bool]) -> AbstractAsyncContextManager[None]:
        return self._folder.offering(name, suits) if self._folder else nullcontext()

    @contextmanager
    def _explaining(self, reference: str) -> Iterator[None]:
        """Says why, where a model is not found because its file is broken."""
        try:
            yield
        except NotFoundError as error:
            name, version, _ = parse_reference(reference)
            problems = self.folder_problems.items()
            reasons = [why for (owner, number), why in problems if owner == name and version in (0, number)]
            raise NotFoundError("; ".join([str(error), *reasons[:1]])) from None

    def _upload(self, model: File, name: str, modules: Sequence[tuple[str, File]] = ()) -> Upload:
        return Upload(
            self._store,
            self._settings,
            self._loader,
            self.registry,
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

    def _check_not_in_folder(self, name: str) -> None:
        if name in self.registry.folder:
            raise PreconditionError(f"{name!r} is served from the model folder (--models); change it there")
