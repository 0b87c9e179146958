"""What stands behind the servicers of every protocol."""

from dataclasses import dataclass, field

from vgfserve.frontend.access import Access
from vgfserve.frontend.control import Models, Regions
from vgfserve.frontend.intake import Intake
from vgfserve.frontend.ledger import Ledger
from vgfserve.frontend.named_sequences import NamedSequences
from vgfserve.frontend.streams import Streams
from vgfserve.protocol.control import Health
from vgfserve.protocol.engine import Device
from vgfserve.protocol.settings import Settings


@dataclass
class Backend:
    settings: Settings
    device: Device  # the first engine's
    access: Access
    models: Models
    regions: Regions
    intake: Intake
    ledger: Ledger
    streams: Streams
    sequences: NamedSequences
    health: Health = field(default_factory=Health)  # as the supervisor last reported it
