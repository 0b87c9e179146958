"""Why a graph cannot be compiled."""


class CompileError(Exception):
    """The base of the errors that a graph can cause."""


class InvalidGraphError(CompileError):
    """The graph breaks a rule of SPIR-V or TOSA, or does not fit the shapes given."""


class UnsupportedGraphError(CompileError):
    """The graph may be valid, but uses an unknown instruction set or exceeds a limit of the device."""


class BudgetExceededError(CompileError):
    """The graph needs more operators, memory or time than the caller allows."""


class CompileInterruptedError(Exception):
    """The caller has stopped the compilation. It is not the graph's fault, so this is no CompileError."""


class IllegalScheduleError(ValueError):
    """A forced schedule does not fit its group or the device."""


class VerificationError(AssertionError):
    """The compiler broke one of its own rules. It is not the graph's fault, so this is no CompileError."""
