"""The names, signatures and defaults of other libraries, on the operators of roi_ops."""

import importlib
from typing import TYPE_CHECKING

from roi_ops.compat import detectron2, megengine, mmcv, mmdet, mmrotate
from roi_ops.compat import nn as nn

__all__ = ["detectron2", "megengine", "mmcv", "mmdet", "mmrotate"]

if TYPE_CHECKING:
    from roi_ops.compat import torchvision as torchvision
else:
    # Loaded on first use, because it alone needs its library.
    def __getattr__(name):
        if name == "torchvision":
            return importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
