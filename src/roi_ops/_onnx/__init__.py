"""Export to ONNX: while ``torch.onnx.export`` decomposes a graph, each operator is replaced by standard ones.

A translation takes the arguments of its operator by name, which the operator has checked when the graph was captured.
It gets no `memory_format` and no `indices`, and the pair `scales`, (sy, sx), in place of a single `spatial_scale`.
"""

from collections.abc import Callable
from typing import Any

import torch

from roi_ops._onnx import align, bezier, deform, iou, nms, paste, pool, rotated, scores, windows
from roi_ops._onnx.refusal import refusal


def _decode_keypoints(**_: Any) -> None:
    raise refusal("decode_keypoints", "it would take a loop that resizes the heatmaps of each box")


def _soft_nms(**_: Any) -> None:
    raise refusal("soft_nms", "it would take a loop over the kept boxes")


TRANSLATIONS: dict[str, Callable[..., Any]] = {
    "bezier_align": bezier.bezier_align,
    "box_iou": iou.box_iou,
    "decode_keypoints": _decode_keypoints,
    "deform_ps_roi_pool": deform.deform_ps_roi_pool,
    "deform_roi_pool": deform.deform_roi_pool,
    "multiscale_roi_align_rotated": rotated.multiscale_roi_align_rotated,
    "nms": nms.nms,
    "padded_nms": nms.padded_nms,
    "paste_masks": paste.paste_masks,
    "precise_roi_pool": pool.precise_roi_pool,
    "ps_roi_align": align.ps_roi_align,
    "ps_roi_pool": pool.ps_roi_pool,
    "roi_align": align.roi_align,
    "roi_align_3d": align.roi_align_3d,
    "roi_align_rotated": rotated.roi_align_rotated,
    "roi_align_values": lambda **named: align.roi_align(**named)[0],
    "roi_pool": pool.roi_pool,
    "roi_pool_values": lambda **named: pool.roi_pool(**named)[0],
    "roi_score_pool": scores.roi_score_pool,
    "roi_score_slots": scores.roi_score_slots,
    "soft_nms": _soft_nms,
    "windows": windows.windows,
    "windows_transpose": windows.windows_transpose,
}


def translated(operator: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    name = operator.name().removeprefix("roi_ops::")
    named = dict(zip((argument.name for argument in operator._schema.arguments), arguments, strict=False)) | keywords
    pools = "boxes" in named or "curves" in named
    if pools and any(isinstance(bins, torch.SymInt) for bins in named.get("output_size", ())):
        raise refusal(f"{name.removesuffix('_values')} with a dynamic output_size", "ONNX needs a fixed number of bins")
    if named.pop("indices", None) is not None:
        raise refusal(f"{name.removesuffix('_values')} with given indices", "only its derivatives need that")
    named.pop("memory_format", None)
    if isinstance(named.get("spatial_scale"), (int, float)):  # that of a volume is a list
        y, x = named.pop("spatial_scale"), named.pop("spatial_scale_x", None)
        named["scales"] = y, y if x is None else x
    return TRANSLATIONS[name](**named)
