"""What stands behind the servicers of every protocol."""

from dataclasses import dataclass, field

from vgfserve.frontend.control import Models, Regions
from vgfserve.frontend.intake import Intake
from vgfserve.frontend.streams import Streams
from vgfserve.protocol.control import Health
from vgfserve.protocol.engine import Device
from vgfserve.protocol.settings import Settings


@dataclass
class Backend:
    settings: Settings
    device: Device  # the first engine's
    models: Models
    regions: Regions
    intake: Intake
    streams: Streams
    health: Health = field(default_factory=Health)  # as the supervisor last reported it
