"""Exception types, classified by who must act. Each message states the cause and the remedy."""


class RotaError(Exception):
    """Base class of errors whose message is shown to a user or agent, without a traceback."""


class BadInputError(RotaError):
    """The input is invalid. `field` is the name of the invalid field, if known."""

    def __init__(self, message: str, *, field: str = "") -> None:
        super().__init__(message)
        self.field = field


class NotFoundError(RotaError):
    """The requested resource does not exist."""


class ConflictError(RotaError):
    """The resource was modified concurrently. Read it again, then retry."""


class RefusedError(RotaError):
    """The request is valid, but a rule or the current state forbids it."""


class LimitError(RotaError):
    """A documented size, count or rate limit was exceeded."""


class UnavailableError(RotaError):
    """A service or machine did not respond. Retry later."""


class StorageError(RotaError):
    """A disk is full, or a store is corrupt or in a newer format. An administrator must act."""


class DamagedStoreError(StorageError):
    """A store is corrupt. Unlike a full disk, this is permanent and retrying cannot help."""
