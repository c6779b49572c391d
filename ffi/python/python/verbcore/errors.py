"""The exceptions. The text of each has the cause and, where there is one, the cure."""

from ._types import Identity


class Error(RuntimeError):
    """The base of all. `cause` is a short name to match on, such as `wrong-key`."""

    cause: str = ""

    def __init__(self, text: str, **details: object) -> None:
        super().__init__(text)
        self.__dict__.update(details)


class BadArgument(Error, ValueError):
    """An argument, an option or a variable cannot be used."""


class BadBuffer(BadArgument, BufferError):
    """A buffer is read-only, is not contiguous, or has the wrong elements."""


class Timeout(Error, TimeoutError):
    """A wait reached its deadline. On a connection or a node nothing is lost, so the call can be made again."""


class Disconnected(Error, ConnectionError):
    """The connection could not be made, or is over. The cause `broken` means that the peer is dead."""


class Undelivered(Disconnected):
    """A node's earlier `message` to `peer` has come back. Unless it `may_have_arrived`, it is safe to send again."""

    peer: Identity
    message: bytes
    may_have_arrived: bool


class TooLong(Error):
    """The next message has `length` bytes, which exceeds the buffer or the limit. It is still next."""

    length: int


class TransferError(Error):
    """A region or a one-sided transfer was refused. The connection goes on."""


class GroupError(Error):
    """The group cannot start, or has ended on every rank. `rank` found the fault, which may concern a `peer`."""

    rank: int | None = None
    peer: int | None = None
