"""Stands in for mmcv's compiled module, which Python prefers to this file wherever it is installed."""

import importlib.util

if importlib.util.find_spec("roi_ops") is None:
    raise ImportError("mmcv.ops needs roi_ops here. Install it from its checkout, since it is on no package index")

from roi_ops.compat.mmcv import stand_in

__getattr__ = stand_in.missing_operator
stand_in.install()
