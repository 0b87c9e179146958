"""Sequences that belong to no connection. Clients name them, and any front end may carry their requests."""

from collections.abc import Hashable, Sequence

from vgfserve.protocol.engine import Engine
from vgfserve.protocol.models import Model, ModelId


class NamedSequences:
    """One ends as any sequence does, by the engine's `close_sequence`."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._by_name: dict[Hashable, tuple[int, Model]] = {}

    async def start(self, names: Sequence[Hashable], sequence: int, model: Model) -> None:
        """It takes the place of any that has one of its names."""
        for name in names:
            if before := self._by_name.get(name):
                self._engine.close_sequence(before[0])
            self._by_name[name] = sequence, model
        try:
            await self._engine.open_sequence(sequence, model.id.digest)
        except BaseException:
            self._engine.close_sequence(sequence)
            raise

    def find(self, names: Sequence[Hashable], expected: ModelId | None) -> tuple[int, Model | None]:
        """The first that is open, or 0; and the version that it started on, unless that is as expected."""
        for sequence, model in filter(None, map(self._by_name.get, names)):
            if self._engine.is_sequence_open(sequence):
                return sequence, None if model.id == expected else model
        return 0, None

    def forget_ended(self) -> None:
        """No connection closes those that have expired or failed."""
        for name, (sequence, _) in list(self._by_name.items()):
            if not self._engine.is_sequence_open(sequence):
                self._engine.close_sequence(sequence)
                del self._by_name[name]
