"""Which model a reference means, on this replica, now."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from weakref import WeakValueDictionary

from vgfserve.runtime import WorkloadError
from vgfserve.serving.content import Content
from vgfserve.serving.errors import DamagedError, NotFoundError, ServingError, UnloadedError
from vgfserve.serving.metrics import Metrics
from vgfserve.serving.model import Model
from vgfserve.serving.references import Reference, parse_reference
from vgfserve.serving.store import Record, Store

log = logging.getLogger(__name__)

_MAX_ROUTES = 512  # each keeps a file open


class Registry:
    def __init__(
        self, store: Store, metrics: Metrics, swap: Callable[[Model, Model], Awaitable[None]]
    ) -> None:
        """`swap` readies a new version, given the old one, before it takes the old one's traffic."""
        self.routes: dict[str, Model] = {}  # references in use, as the clients wrote them
        self.unloaded: set[str] = set()
        self.folder: dict[str, list[Record]] = {}  # names in --models, which hide those in the store
        self._store = store
        self._metrics = metrics
        self._swap = swap
        self._contents: WeakValueDictionary[str, Content] = WeakValueDictionary()
        self._swapping: dict[str, asyncio.Task[None]] = {}
        self._refused: dict[str, Record] = {}  # the newest version of a name, where it cannot run here
        # Counts changes, so that what was read from the store before one is not remembered after it.
        self._epoch = 0

    async def resolve(self, text: str) -> Model:
        reference = parse_reference(text)
        epoch = self._epoch
        if reference.name in self.unloaded:
            raise UnloadedError(f"model {reference.name!r} has been unloaded")
        model = await self.open(await asyncio.to_thread(self._find, reference))
        if epoch == self._epoch:
            if len(self.routes) >= _MAX_ROUTES:
                # Names last: while they are remembered, new versions take over only once they are warm.
                del self.routes[min(self.routes, key=lambda text: bool(self.routes[text].name))]
            self.routes[text] = model
        return model

    async def open(self, record: Record) -> Model:
        content = self._contents.get(record.digest)
        if content is None or content.damaged:
            content = self._contents[record.digest] = await asyncio.to_thread(self._read, record.digest)
        return Model(record, content, self._metrics)

    async def adopt(self, content: Content) -> Content:
        """For a model that was just uploaded: the copy that is open already, unless that is damaged."""
        if known := self._contents.get(content.digest):
            try:
                await asyncio.to_thread(known.verify)
                return known
            except DamagedError:
                self.forget(digests=[content.digest])
        self._contents[content.digest] = content
        return content

    def forget(self, name: str = "", digests: Iterable[str] = ()) -> None:
        """Call after changing what a name or some digests mean."""
        self._epoch += 1
        gone = set(digests)
        for text, model in list(self.routes.items()):
            if (name and model.name == name) or model.digest in gone:
                del self.routes[text]

    def versions(self, name: str) -> list[Record]:
        """Blocks."""
        return self.folder.get(name) or self._store.versions(name)

    def records(self) -> list[Record]:
        """Every version of every name, then the unnamed models. Blocks."""
        folder = dict(self.folder)
        stored = self._store.named()
        named = [record for record in stored if record.name not in folder]
        named += [record for records in folder.values() for record in records]
        unnamed = self._store.digests() - {record.digest for record in (*stored, *named)}
        found = self._find_all(unnamed).values()
        return sorted(named) + sorted(filter(None, found), key=lambda record: record.created)

    async def refresh(self) -> None:
        """Follows what other replicas have done to the store."""
        epoch, routes = self._epoch, dict(self.routes)
        names = [text for text, model in routes.items() if model.name]
        found, digests = await asyncio.to_thread(lambda: (self._find_all(names), self._store.digests()))
        if epoch != self._epoch:
            return
        for text, model in routes.items():
            record = found.get(text)
            if record and record.version > model.version and not model.content.damaged:
                if text not in self._swapping and self._refused.get(text) != record:
                    self._swapping[text] = asyncio.create_task(self._follow(text, model, record))
            elif model.content.damaged or (
                record != model.record if model.name else model.digest not in digests
            ):
                self.routes.pop(text, None)

    async def _follow(self, text: str, old: Model, record: Record) -> None:
        try:
            new = await self.open(record)
            await self._swap(old, new)
            if self.routes.get(text) is old:
                self.routes[text] = new
                log.info("switched to a new version", extra={"model": str(new)})
        except Exception as error:
            self._refused[text] = record
            fields = {"model": f"{record.name}:{record.version}", "error": str(error)}
            expected = isinstance(error, ServingError | WorkloadError)
            log.error("cannot load a new version; the old one goes on", extra=fields, exc_info=not expected)
        finally:
            del self._swapping[text]

    def _find(self, reference: Reference) -> Record:
        records = self.folder.get(reference.name)
        if not records:
            return self._store.find(reference)
        for record in reversed(records):
            if reference.version in (0, record.version):
                return record
        raise NotFoundError(f"there is no model {str(reference)!r}")

    def _find_all(self, texts: Iterable[str]) -> dict[str, Record | None]:
        found: dict[str, Record | None] = {}
        for text in texts:
            try:
                found[text] = self._find(parse_reference(text))
            except ServingError:
                found[text] = None
        return found

    def _read(self, digest: str) -> Content:
        manifest = self._store.manifest(digest)
        return Content(manifest, {blob: self._store.blobs.verified(blob) for blob in manifest.blobs})
