"""CUDA graphs. A step is a great many small kernels, which Python launches more slowly than a GPU runs them."""

import pickle
import random
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

type Work = Callable[..., tuple[Tensor, ...]]

PLAIN_CALLS = 2  # before recording: the first call sets things up, and a shape that comes once is not worth it


class Graphs:
    """Each graph holds its own memory, so only those of the latest phase are kept."""

    def __init__(self) -> None:
        self.phase: Hashable = None
        self.calls: Counter[Hashable] = Counter()
        self.replays: dict[Hashable, Work | None] = {}

    def enter(self, phase: Hashable) -> None:
        if phase != self.phase:
            self.phase, self.calls, self.replays = phase, Counter(), {}

    def run(self, name: Hashable, work: Work, *inputs: Tensor) -> tuple[Tensor, ...]:
        """`work(*inputs)`, replayed where it can be. In a phase, calls of one name and shapes must do the same work."""
        key = name, *(tensor.shape for tensor in inputs)
        if inputs[0].is_cuda and self.calls[key] == PLAIN_CALLS:
            before = _host_chance()
            with torch.cuda.device(inputs[0].device):
                replay = _record(work, inputs)
            # A graph would repeat one draw for ever, and so train against less than a randomised model does.
            self.replays[key] = replay if _host_chance() == before else None
        self.calls[key] += 1
        return (self.replays.get(key) or work)(*inputs)


def _host_chance() -> bytes:
    """The state of the global generators that are not on the GPU."""
    return pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()))


def _record(work: Work, examples: Sequence[Tensor]) -> Work | None:
    """None for work that a graph cannot hold: it waits for the GPU, needs more memory, or replays differently."""
    inputs, graph, stream = [tensor.clone() for tensor in examples], torch.cuda.CUDAGraph(), torch.cuda.Stream()
    try:
        stream.wait_stream(torch.cuda.current_stream())
        # A wait during the recording would leave CUDA unusable, so a rehearsal looks for one.
        with torch.cuda.stream(stream), _refusing_to_wait():
            rehearsed = work(*inputs)
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            outputs = work(*inputs)
    except RuntimeError:
        torch.cuda.synchronize()
        return None

    def replay(*given: Tensor) -> tuple[Tensor, ...]:
        for place, tensor in zip(inputs, given, strict=True):
            place.copy_(tensor)
        graph.replay()
        return tuple(output.clone() for output in outputs)

    # Sums on a GPU come in any order, so even the same work differs a little.
    same = all((new - old).norm() <= 0.1 * old.norm() for new, old in zip(replay(*examples), rehearsed, strict=True))
    return replay if same else None


@contextmanager
def _refusing_to_wait() -> Iterator[None]:
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)
