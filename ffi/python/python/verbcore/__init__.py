"""RDMA for Python: collectives, messages and one-sided transfers, on a NIC, on Thunderbolt or on a plain socket.

Calls take any contiguous object with the buffer protocol or with DLPack on the CPU. Waits release the GIL, and
Ctrl-C ends them. Import `verbcore.torch` for PyTorch's back end.
"""

from ._native import VERSION, Acceptor, Connection, Event, Node, Pending, Region, Transfer
from .errors import (
    BadArgument,
    BadBuffer,
    Disconnected,
    Error,
    GroupError,
    Timeout,
    TooLong,
    TransferError,
    Undelivered,
)
from .group import Group

__version__ = VERSION
__all__ = [
    "Acceptor",
    "BadArgument",
    "BadBuffer",
    "Connection",
    "Disconnected",
    "Error",
    "Event",
    "Group",
    "GroupError",
    "Node",
    "Pending",
    "Region",
    "Timeout",
    "TooLong",
    "Transfer",
    "TransferError",
    "Undelivered",
]
