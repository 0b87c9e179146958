"""What a front end and the supervisor tell each other of models and shared memory."""

import os
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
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

    def __post_init__(self) -> None:
        weakref.finalize(self, os.close, self.descriptor)

    def check_holds(self, end: int) -> None:
        """Its client can shrink it at any moment."""
        if end > (size := os.fstat(self.descriptor).st_size):
            raise InvalidRequestError(f"shared memory {self.key!r} has {size} bytes; expected {end} or more")
