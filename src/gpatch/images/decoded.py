"""Photos as a model's uint8 input, decoded in the background a little ahead of their use."""

import hashlib
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from PIL import Image
from torch import Tensor

from gpatch.images.decoding import DamagedPicture, decode
from gpatch.images.listing import Photo

CACHE_BYTES = 512 * 2**20  # the most decoded pixels that one training run or one set of test photos keeps
_AHEAD = 32
_WORKERS = min(8, os.cpu_count() or 1)


class Decoded(NamedTuple):
    photo: Photo
    pixels: Tensor
    fingerprint: str  # of its content, to notice it again under any name


def decode_ahead(
    photos: Iterable[Photo], prepare: Callable[[Image.Image], Tensor], size: tuple[int, int], damaged: dict[str, str]
) -> Iterator[Decoded]:
    """Yield the photos in order. One that cannot be read is entered in `damaged` instead, with the reason."""

    def load(photo: Photo) -> Decoded | None:
        source = photo.source
        if isinstance(source, Tensor):
            digest = hashlib.sha256(source.numpy().tobytes())
            pixels = source if source.shape[1:] == size else prepare(Image.fromarray(source.permute(1, 2, 0).numpy()))
        elif isinstance(source, str):
            try:
                pixels = prepare(decode(Path(source)))
            except DamagedPicture as error:
                damaged[photo.name] = str(error).replace(source, photo.name)
                return None
            with Path(source).open("rb") as file:
                digest = hashlib.file_digest(file, "sha256")
        else:
            pixels, digest = prepare(source()), hashlib.sha256(photo.name.encode())
        return Decoded(photo, pixels, digest.hexdigest()[:12])

    pool = ThreadPoolExecutor(_WORKERS)
    pending: deque[Future[Decoded | None]] = deque()
    try:
        for photo in photos:
            pending.append(pool.submit(load, photo))
            if len(pending) > _AHEAD and (decoded := pending.popleft().result()):
                yield decoded
        yield from filter(None, (future.result() for future in pending))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
