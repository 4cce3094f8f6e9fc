"""Decoding the keypoints of boxes from their heatmaps."""

import torch
from torch import Tensor

from roi_ops import _arguments as check
from roi_ops._arguments import is_scripting
from roi_ops._module import OperatorModule


def decode_keypoints(heatmaps: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Finds the first maximum of each heatmap, resized bicubically to its box, without building the resized maps.

    Args:
        heatmaps: (K, N, h, w), for N keypoints of each box. They get no gradient.
        boxes: (K, 4) rows of (x1, y1, x2, y2), in the image's pixels. A side under 1 counts as 1.

    Returns:
        (K, N, 3) rows of (x, y, 1), and the (K, N) resized values there; float64 if the heatmaps are, else float32.
        A box that is not finite, or has a side over 16,384, gives NaN.
    """
    found: tuple[Tensor, Tensor] = torch.ops.roi_ops.decode_keypoints.default(
        check.tensor(heatmaps, "heatmaps"), check.tensor(boxes, "boxes")
    )
    return found


class DecodeKeypoints(OperatorModule):
    """:func:`decode_keypoints` as a module, called with ``(heatmaps, boxes)``."""

    def forward(self, heatmaps: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        if not is_scripting():
            return self._call(decode_keypoints, heatmaps, boxes)
        found: tuple[Tensor, Tensor] = torch.ops.roi_ops.decode_keypoints(heatmaps, boxes)
        return found
