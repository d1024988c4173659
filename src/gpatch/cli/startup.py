"""A quicker start for the commands that load a model."""

import atexit
import gc
import sys


def import_torch() -> None:
    """Its objects live until exit, so the collector is kept off them. Only the process's owner may decide that."""
    if "torch" in sys.modules:
        return
    gc.disable()
    try:
        import timm  # noqa: F401 (it brings torch and torchvision)
    finally:
        gc.freeze()
        gc.enable()
        atexit.register(gc.unfreeze)  # or Triton would report its frozen objects as leaks
