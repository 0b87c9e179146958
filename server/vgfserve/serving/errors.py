"""Why the service refuses or fails something. `rpc.status` gives each its gRPC code."""


class ServingError(Exception):
    """The base of the errors below. The message is meant for the client."""


class InvalidRequestError(ServingError):
    """The request is wrong, whatever the state of the server."""


class NotFoundError(ServingError):
    """No such model."""


class UnloadedError(NotFoundError):
    """The model is stored, but this replica was told not to serve it."""


class PreconditionError(ServingError):
    """The request conflicts with the state of the server."""


class LimitError(ServingError):
    """A configured limit would be exceeded."""


class ForbiddenError(ServingError):
    """The client's role, or the server's policy on uploads, does not allow it."""


class UnavailableError(ServingError):
    """This replica is stopping or has lost its device; another one may answer."""


class ExpiredError(ServingError):
    """The request's deadline passed while it waited."""


class DamagedError(ServingError):
    """A stored file is missing, or no longer matches its digest."""

    @classmethod
    def mismatch(cls, digest: str) -> "DamagedError":
        return cls(
            f"the stored file {digest} is damaged: it does not match its digest; upload the model again"
        )
