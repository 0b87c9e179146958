"""What stands behind the servicers of every protocol."""

from dataclasses import dataclass

from vgfserve.frontend.control import Models, Regions
from vgfserve.frontend.intake import Intake
from vgfserve.frontend.streams import Streams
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
    # As the supervisor last reported them.
    is_live: bool = True
    is_ready: bool = False
