"""The workers that share a job under torchrun. Without torchrun there is one, and nothing here does anything."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
from torch import Tensor, distributed
from torch.distributed.rendezvous import rendezvous


@dataclass(frozen=True)
class Workers:
    rank: int = 0
    count: int = 1

    @classmethod
    def launched(cls) -> Workers:
        """This process's place among those that torchrun started."""
        return cls(int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1)))

    @property
    def leads(self) -> bool:
        return self.rank == 0

    @contextmanager
    def joined(self) -> Iterator[None]:
        if self.count == 1 or distributed.is_initialized():
            yield
            return
        distributed.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo")
        try:
            yield
        finally:
            distributed.destroy_process_group()

    def share_out(self, tasks: Sequence[Callable[[], Any]]) -> list[Any]:
        """Each task runs on whichever worker is free first. The leader gets every result, which must be JSON."""
        if self.count == 1:
            return [task() for task in tasks]
        store, _, _ = next(rendezvous("env://"))
        store.set_timeout(timedelta(days=30))  # a task may be long, and torchrun ends the wait if a worker dies
        run = f"gpatch/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}"  # the store outlives a restart
        while (number := store.add(f"{run}/next", 1) - 1) < len(tasks):
            store.set(f"{run}/{number}", json.dumps(tasks[number]()))
        return [json.loads(store.get(f"{run}/{number}")) for number in range(len(tasks))] if self.leads else []

    def share(self, total: int) -> slice:
        return slice(total * self.rank // self.count, total * (self.rank + 1) // self.count)

    def sum(self, values: Tensor) -> Tensor:
        if self.count > 1:
            values = values.contiguous()
            distributed.all_reduce(values)
        return values

    def agree(self, value: float) -> float:
        """The leader's value, so that workers with different clocks or disks take the same path."""
        return self.sum(torch.tensor(value * self.leads, dtype=torch.float64)).item()


ALONE = Workers()
