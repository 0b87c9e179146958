"""A sequence of the program `tally`, beside the same four cells in Python."""

from tests.support.programs import load_case
from vgfserve.errors import SequenceEndedError
from vgfserve.protocol.engine import Warmup

TALLY = load_case("sequences", "tally").program
INITIAL = [10, 20, 30, 40]
BATCHED = Warmup(rehearse=True, batch_size=8)


class Tally:
    """With the number 0 it is no sequence, and each call starts from the initial cells."""

    def __init__(self, harness, model, number=0):
        self.harness, self.model, self.number = harness, model, number
        self.cells = list(INITIAL)

    @classmethod
    async def open(cls, harness, model):
        return cls(harness, model, await harness.open_sequence(model))

    def request(self, *arguments, method="forward", **fields):
        return self.harness.request(self.model, arguments, method=method, sequence=self.number, **fields)

    def submit(self, *arguments, **options):
        """It leaves `cells` as they are."""
        return self.harness.send(self.request(*arguments, **options))

    def add(self, amount, position):
        """Submits at once, as do `read` and `load`. Awaiting the result checks the answer."""
        self.cells = list(self.cells if self.number else INITIAL)
        self.cells[position] += amount
        return self._check(self.submit([amount], [position]), self.cells)

    def read(self):
        return self._check(self.submit(method="read"), self.cells if self.number else INITIAL)

    def load(self, values):
        self.cells = list(values)
        return self._check(self.submit(values, method="load"), None)

    def close(self):
        self.harness.engine.close_sequence(self.number)

    async def assert_ended(self, words):
        error = (await self.submit(method="read")).error
        assert isinstance(error, SequenceEndedError)
        assert words in str(error)

    async def _check(self, answer, expected):
        result = await answer
        assert result.error is None
        assert (await self.harness.values(answer) if result.request.layout.outputs else None) == expected
        return result


async def open_tallies(harness, model, count):
    return [await Tally.open(harness, model) for _ in range(count)]


async def counts(engine):
    """Those open, and those ended by reason."""
    status = await engine.status()
    assert status.sequences_started == status.sequences_open + sum(status.sequences_ended.values())
    return status.sequences_open, status.sequences_ended
