"""What a pass may consult."""

from dataclasses import dataclass

from vgfserve.compiler.options import Budget, Options
from vgfserve.compiler.target import Target


@dataclass(frozen=True)
class Settings:
    target: Target
    options: Options
    budget: Budget
