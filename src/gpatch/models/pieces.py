"""Running a batch in pieces that fit in the device's memory."""

from collections.abc import Callable

import torch

from gpatch.errors import InputError


class Pieces:
    def __init__(self, device: torch.device) -> None:
        self.size = 8 if device.type == "cpu" else 128  # a CPU is fastest while the activations stay in its cache

    def map[T](self, work: Callable[[slice], T], count: int) -> list[T]:
        """Call `work` on slices that cover `range(count)`. Running out of memory halves the pieces for good."""
        results: list[T] = []
        start = 0
        while start < count:
            stop = min(start + self.size, count)
            try:
                results.append(work(slice(start, stop)))
                start = stop
            except RuntimeError as error:
                if not (isinstance(error, torch.OutOfMemoryError) or "MPS backend out of memory" in str(error)):
                    raise
                if stop - start == 1:
                    raise InputError("One image does not fit in the device's memory. Try --device cpu.") from None
                self.size = (stop - start) // 2
        return results
