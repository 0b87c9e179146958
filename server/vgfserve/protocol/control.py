"""What a front end and the supervisor tell each other of models and shared memory."""

import os
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from vgfserve.errors import InvalidRequestError
from vgfserve.protocol.models import Model


class File(NamedTuple):
    """A file as a client announces it. One that is not attached must have a digest."""

    size: int
    digest: str = ""
    attached: bool = True


class Health(NamedTuple):
    live: bool = True  # the server has not given up
    serving: bool = False  # it takes requests, for those models that it has
    ready: bool = False  # and has the models that make it worth sending any


class Load(NamedTuple):
    """What a KServe load brings beside its models."""

    config: str = ""  # JSON
    files: Mapping[str, bytes] = {}  # by name, such as "labels.txt"


class Standing(NamedTuple):
    """How a name stands on this replica. Version 0 is none."""

    serving: int = 0  # the version that the bare name means
    pinned: int = 0
    unloaded: bool = False


class Listing(NamedTuple):
    models: Sequence[Model]  # every version of every name, then the unnamed ones
    broken: Mapping[tuple[str, int], str]  # by name and version, why others cannot be served
    standings: Mapping[str, Standing]  # by name

    def standing(self, model: Model) -> Standing:
        return self.standings.get(model.id.name, Standing())


def with_warnings(model: Model, warnings: Sequence[str]) -> Model:
    """A copy for whoever has just changed the model, with what they should know of that change."""
    description = model.description
    return replace(model, description=replace(description, warnings=(*description.warnings, *warnings)))


@dataclass(frozen=True)
class Region:
    """A client's shared memory. Its descriptor stays open for as long as anyone has this object."""

    name: str
    key: str
    offset: int
    size: int
    descriptor: int

    def __post_init__(self) -> None:
        weakref.finalize(self, os.close, self.descriptor)

    def check_holds(self, end: int) -> None:
        """Its client can shrink it at any moment."""
        if end > (size := os.fstat(self.descriptor).st_size):
            raise InvalidRequestError(f"shared memory {self.key!r} has {size} bytes; expected {end} or more")
