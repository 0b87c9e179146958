"""All that a front end knows of the supervisor's control state."""

import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from vgfserve.errors import InvalidRequestError
from vgfserve.protocol.models import Model
from vgfserve.protocol.settings import Settings
from vgfserve.protocol.statistics import Statistics


class File(NamedTuple):
    """A file as a client announces it. One that is not attached must have a digest."""

    size: int
    digest: str = ""
    attached: bool = True


class Listing(NamedTuple):
    models: Sequence[Model]  # every version of every name, then the unnamed ones
    broken: Mapping[tuple[str, int], str]  # by name and version, why others cannot be served
    unloaded: frozenset[str]  # names that this replica was told not to serve


@dataclass(frozen=True)
class Region:
    """A client's shared memory. Its descriptor stays open for as long as anyone has this object."""

    name: str
    key: str
    offset: int
    size: int
    descriptor: int

    def check_holds(self, end: int) -> None:
        """Its client can shrink it at any moment."""
        if end > (size := os.fstat(self.descriptor).st_size):
            raise InvalidRequestError(f"shared memory {self.key!r} has {size} bytes; expected {end} or more")


class Upload(Protocol):
    async def begin(self) -> list[str]:
        """The digests of files that are neither attached nor stored. If there are none, room is reserved."""

    async def write(self, data: bytes | memoryview) -> None:
        """Takes the attached files' bytes in order: the model's, then the modules'."""

    async def finish(self, version: int = 0) -> Model:
        """Returns once the model is warm and durable. Version 0 takes the next number."""


class Models(Protocol):
    """A reference is "name", "name:3" or a digest.

    `resolve`, `listing`, `uploading` and `delete` wait until the model folder has loaded.
    """

    @property
    def routes(self) -> Mapping[str, Model]:
        """What the references in use mean now. Look here first, since `resolve` needs an await."""

    async def resolve(self, reference: str) -> Model: ...

    async def versions(self, name: str) -> list[int]: ...

    async def listing(self) -> Listing: ...

    def holding(self, model: Model) -> AbstractContextManager[None]:
        """Keeps the model able to run, even if it is replaced or deleted meanwhile."""

    def pinning(self, model: Model) -> AbstractContextManager[None]:
        """Also keeps an unnamed model from being evicted from the store."""

    async def uploading(
        self, model: File, modules: Sequence[tuple[str, File]] = (), name: str = ""
    ) -> AbstractContextManager[Upload]:
        """Refuses whatever it can before the files are sent. An upload that fails leaves nothing."""

    async def delete(self, reference: str) -> None: ...

    async def load(self, name: str) -> None: ...

    async def unload(self, name: str) -> None: ...


class Regions(Protocol):
    @property
    def enabled(self) -> bool: ...

    def find(self, name: str) -> Region: ...

    def all(self) -> Sequence[Region]: ...

    def register(self, name: str, key: str, offset: int, size: int) -> None: ...

    def unregister(self, name: str) -> None:
        """An empty name stands for all of them."""


class Control(NamedTuple):
    settings: Settings
    models: Models
    regions: Regions
    statistics: Statistics
