"""Serves the files in `--models`, which is a folder or a bucket."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Hashable, Iterable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from vgfserve.errors import DamagedError
from vgfserve.protocol.control import File
from vgfserve.store.local_folder import LocalFolder
from vgfserve.store.store import Store
from vgfserve.store.watched_folder import (
    EMPTY_MARK,
    NO_MODEL_FILE,
    Layout,
    ModelFiles,
    Source,
    Survey,
    Version,
    is_empty_mark,
)
from vgfserve.supervisor.folder_loads import Loads
from vgfserve.supervisor.folder_model import FolderModel, Surroundings
from vgfserve.supervisor.registry import Registry
from vgfserve.supervisor.upload import Upload

log = logging.getLogger(__name__)


class Folder:
    def __init__(
        self,
        root: Path | str,
        poll_seconds: float,
        store: Store,
        registry: Registry,
        upload: Callable[[File, str], Upload],
        *,
        strict_versions: bool,
    ) -> None:
        self.source_problem = ""  # why the folder or bucket as a whole cannot be followed
        source = self._source = _open(root)
        self._layout = Layout(source.location)
        self._store = store
        self._surroundings = Surroundings(
            source, Loads(source, upload), store, registry, poll_seconds, strict_versions
        )
        self._models: dict[str, FolderModel] = {}
        self._identity: Hashable | None = None  # of the folder that the models came from
        self._has_started = False
        self._was_empty = False
        self._scanning = asyncio.Lock()

    @property
    def problems(self) -> dict[Version, str]:
        failures = ((name, *each) for name, model in self._models.items() for each in model.failures)
        hollow = {(_text(name), 0): NO_MODEL_FILE for name in self._layout.hollow}
        return hollow | {(_text(name), number): _text(reason) for name, number, reason in failures}

    @property
    def config_problems(self) -> dict[str, str]:
        """By name, what is wrong with a configuration or its label files. The model is served nonetheless."""
        faults = ((name, model.config_faults) for name, model in self._models.items())
        return {_text(name): _text("; ".join(each)) for name, each in faults if each}

    @property
    def is_loading(self) -> bool:
        return any(model.is_loading for model in self._models.values())

    async def scan(self, retry: str = "") -> None:
        """Starts to load what has changed, broken files whose time has come, and those of the name `retry`.

        It waits for that name, and the first time for all. Otherwise a slow load would hide later changes.
        """
        async with self._scanning:
            await self._look(retry)
        if retry in self._models:
            await self._models[retry].settled()
        elif not retry and not self._has_started:
            self._has_started = True
            for model in list(self._models.values()):
                await model.settled()

    @asynccontextmanager
    async def offering(self, name: str, suits: Callable[[int], bool]) -> AsyncIterator[None]:
        """Around a change of the name's pin, to the newest version that suits."""
        if not (model := self._models.get(name)):
            yield
            return
        async with model.offering(suits):
            yield
            async with self._scanning:  # or a look could bring the pin from before
                await self._follow_pins([name])

    async def _follow_pins(self, names: Iterable[str]) -> None:
        def read() -> dict[str, int]:
            pins = {}
            for name in names:
                with suppress(OSError, UnicodeError):  # it stays as it was, and listings show the fault
                    pins[name] = self._store.names.firmly_pinned(name)
            return pins

        for name, number in (await asyncio.to_thread(read)).items():
            if name in self._models:
                self._models[name].set_pinned(number)

    async def _look(self, retry: str) -> None:
        try:
            survey, found = await self._survey()
            if not self.source_problem and self._models.keys() - found.keys():
                survey, found = await self._survey()  # a mount that went just then would look half full
        except OSError as error:
            self._identity = None  # what appears there next may be another folder with the same numbers
            self._set_problem(f"cannot list {self._source.location}: {error.strerror or error}")
            return
        digests = {each.record.digest for model in self._models.values() for each in model.served.values()}
        lost = await asyncio.to_thread(self._lost, digests)
        had_problem = bool(self.source_problem)
        self._set_problem("" if found else self._doubt_emptiness(survey))

        for name, model in list(self._models.items()):
            if name not in found and not (self.source_problem and model.served):
                self._models.pop(name).follow(ModelFiles({}, {}))
        for name in sorted(found):
            if name not in self._models:
                self._models[name] = FolderModel(name, self._surroundings)
            self._models[name].follow(found[name], lost, retry=had_problem or name == retry)
        await self._follow_pins(list(self._models))
        if not self.source_problem:
            if not found and not self._was_empty:
                log.warning("the model folder has no models", extra={"source": self._source.location})
            self._identity, self._was_empty = survey.identity, not found

    async def _survey(self) -> tuple[Survey, dict[str, ModelFiles]]:
        survey = await self._source.survey()
        return survey, await asyncio.to_thread(self._layout.arrange, survey.files)

    def _doubt_emptiness(self, survey: Survey) -> str:
        """A removal takes one model from a folder that stays. Anything else may be a lost mount."""
        serving = sum(bool(model.served) for model in self._models.values())
        if any(is_empty_mark(file.path) for file in survey.files):
            return ""
        if survey.identity is None:
            doubt = "is the prefix right?"
        elif serving > 1 or (serving and survey.identity != self._identity):
            doubt = "is it still mounted?"
        else:
            return ""
        return (
            f"{self._source.location} has no models: {doubt} If that is meant, add a file named {EMPTY_MARK}"
        )

    def _set_problem(self, problem: str) -> None:
        before, self.source_problem = self.source_problem, _text(problem)
        if not problem and before:
            log.warning("following the model folder again", extra={"source": self._source.location})
        elif problem and _cause(self.source_problem) != _cause(before):
            log.error("cannot follow the model folder; what is served stays", extra={"error": problem})

    def _lost(self, digests: set[str]) -> set[str]:
        """Another replica may have evicted a copy, or it may be damaged. Blocks."""
        lost = digests - self._store.manifests.digests()
        for digest in digests - lost:
            try:
                self._store.blobs.check(digest)
            except DamagedError:
                lost.add(digest)
            except OSError:
                pass  # that says nothing of the copy, and listings show the fault
        return lost


def _open(root: Path | str) -> Source:
    if isinstance(root, Path):
        return LocalFolder(root)
    from vgfserve.store.bucket import Bucket  # obstore is an extra

    return Bucket(root)


def _cause(problem: str) -> list[str]:
    """Without the details that vary within one outage, as from a connection reset to one refused."""
    return problem.split(": ")[:2]


def _text(text: str) -> str:
    """File names need not be valid UTF-8, as messages must."""
    return text.encode(errors="replace").decode()
