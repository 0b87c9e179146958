"""A front end's process, which the supervisor starts."""

from vgfserve.frontend.service import FrontEndService
from vgfserve.protocol.process import run_child

run_child(FrontEndService)
