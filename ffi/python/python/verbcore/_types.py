"""The types of arguments."""

from typing import Any, Literal, TypeAlias, TypedDict

# Anything with the buffer protocol or with DLPack. Before Python 3.12 no type says the first.
Buffer: TypeAlias = Any
Address: TypeAlias = str | int | tuple[str, int]
Identity: TypeAlias = int | str | bytes
Reduction: TypeAlias = Literal["sum", "product", "min", "max", "average"]
Topology: TypeAlias = Literal["mesh", "ring", "switched"]


class Options(TypedDict, total=False):
    """Each overrides the variable of its name, such as `VERBCORE_PEER_TIMEOUT`. Times are in seconds."""

    device: str | None
    key: str | bytes | None
    timeout: float | None
    peer_timeout: float | None
    via: Literal["tcp", "cm"] | None
