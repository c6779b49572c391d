"""Importing this lets `torch.distributed.init_process_group("verbcore")` work, for tensors on the CPU."""

from typing import Any

import torch.distributed as dist

from . import meeting
from .process_group import ProcessGroup

__all__ = ["ProcessGroup"]


def _create(request: Any, _options: object) -> ProcessGroup:
    # A port of a Mac has only three queue pairs, so a sub-group shares the default group's links if it can.
    default = dist.group.WORLD
    if isinstance(default, ProcessGroup):
        group = default.group.subgroup(request.global_ranks_in_group)
    else:
        is_default = not request.global_ranks_in_group
        group = meeting.join(request.store, request.group_rank, request.group_size, request.timeout, is_default)
        if group.topology != "mesh":
            # Once a group has been split, each rank stays until all have closed theirs, to forward for them.
            group.split(None)
    group.timeout = request.timeout.total_seconds()
    return ProcessGroup(group)


dist.Backend.register_backend("verbcore", _create, extended_api=True, devices=["cpu"])
