"""A model as clients know it: some content under a name and version."""

from vgfserve.serving.content import Content
from vgfserve.serving.metrics import Metrics
from vgfserve.serving.references import Reference
from vgfserve.serving.store import Record


class Model:
    """Whoever holds one can go on running it, even after it has been replaced or deleted."""

    def __init__(self, record: Record, content: Content, metrics: Metrics) -> None:
        self.record = record
        self.name, self.version, self.digest, self.created = record
        self.content = content
        self.size = content.size
        self.inputs = content.inputs
        self.outputs = content.outputs
        self.series = metrics.series_for(self.name)
        self.usage = metrics.usage_for((self.name, self.version, self.digest))

    def __str__(self) -> str:
        return str(Reference(self.name, self.version, self.digest))
