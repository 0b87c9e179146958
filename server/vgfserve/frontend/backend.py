"""What stands behind the servicers of every protocol."""

from vgfserve.frontend.intake import Intake
from vgfserve.frontend.streams import Streams
from vgfserve.protocol.control import Control
from vgfserve.protocol.engine import Engine


class Backend:
    def __init__(self, engine: Engine, control: Control) -> None:
        self.settings, self.models, self.regions, self.statistics = control
        self.device = engine.device
        self.intake = Intake(engine, control)
        self.streams = Streams(self.settings.max_streams, self.intake.check_running)
        # As the supervisor last reported them.
        self.is_live = True
        self.is_ready = False
