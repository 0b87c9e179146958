"""Sequences that belong to no connection. Clients name them, and any front end may carry their requests."""

from collections.abc import Hashable

from vgfserve.protocol.engine import Engine
from vgfserve.protocol.models import Model


class NamedSequences:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._by_name: dict[Hashable, tuple[int, Model]] = {}

    async def start(self, name: Hashable, sequence: int, model: Model) -> None:
        """It takes the place of any that has the name."""
        if before := self._by_name.get(name):
            self._engine.close_sequence(before[0])
        self._by_name[name] = sequence, model
        try:
            await self._engine.open_sequence(sequence, model.id.digest)
        except BaseException:
            self.end(name, sequence)
            raise

    def find(self, name: Hashable) -> tuple[int, Model] | None:
        """Its number, and the version that it started on."""
        found = self._by_name.get(name)
        return found if found and self._engine.is_sequence_open(found[0]) else None

    def end(self, name: Hashable, sequence: int) -> None:
        """If the name has gone to another since, that one goes on."""
        self._engine.close_sequence(sequence)
        if name in self._by_name and self._by_name[name][0] == sequence:
            del self._by_name[name]

    def forget_ended(self) -> None:
        """No connection closes those that have expired or failed."""
        for name, (sequence, _) in list(self._by_name.items()):
            if not self._engine.is_sequence_open(sequence):
                self.end(name, sequence)
