"""The RoI extractor and the mask targets of mmdet, without mmdet.

Results are contiguous, and rois get no gradient.
"""

from typing import Any

import torch
from torch import Tensor

import roi_ops
from roi_ops import _arguments as check
from roi_ops.compat import _boxes, _extractor, _masks, _names, mmcv
from roi_ops.compat._settings import whole

__all__ = ["SingleRoIExtractor", "crop_and_resize"]

_pyramid = _names.renaming(roi_ops.multiscale_roi_align, features="feats", boxes="rois", mode="pool_mode")
_crop = _names.renaming(_masks.crop, boxes="bboxes", indices="inds", output_size="out_shape")


class SingleRoIExtractor(_extractor.Extractor):
    """``mmdet.models.SingleRoIExtractor``, in one kernel for all levels. Its layers are of the type ``RoIAlign``."""

    _layer_kinds = (mmcv.RoIAlign,)
    _columns = 5

    def roi_rescale(self, rois: Tensor, scale_factor: float | Tensor) -> Tensor:
        """Resizes each box about its centre."""
        factor = _extractor.factor(scale_factor)
        starts, ends = rois[:, 1:3].T, rois[:, 3:5].T  # [2, K], so that a factor for each box broadcasts
        centres, halves = (starts + ends) * 0.5, (ends - starts) * factor * 0.5
        return torch.cat([rois[:, :1], (centres - halves).T, (centres + halves).T], 1)

    def _pyramid(self, layer: Any, maps: list[Tensor], rois: Tensor, scales: list[float], levels: Any) -> Tensor:
        return _pyramid(
            maps,
            rois,
            whole(layer.output_size),
            scales,
            whole(layer.sampling_ratio),
            layer.aligned,
            mode=layer._mode,
            levels=levels,
            memory_format=torch.contiguous_format,
        )


def crop_and_resize(
    self: Any,
    bboxes: Any,
    out_shape: tuple[int, int],
    inds: Any,
    device: str | torch.device = "cpu",
    interpolation: str = "bilinear",
    binarize: bool = True,
) -> Any:
    """The method of ``mmdet.structures.mask.BitmapMasks``, to be assigned to that class.

    It reads the masks as they are, where the original makes a float copy of a whole mask for each box. As there,
    ``bboxes`` and ``inds`` are arrays or tensors, and ``interpolation`` has no effect.
    """
    shape = check.per_axis(whole(out_shape), "out_shape")
    crops: Any = []
    if len(self.masks) > 0 and len(bboxes) > 0:
        masks, boxes, indices = (torch.as_tensor(values, device=device) for values in (self.masks, bboxes, inds))
        values = _crop(masks, _boxes.checked(boxes, 4, "bboxes"), indices, shape, aligned=True)
        crops = (values >= 0.5 if binarize else values).cpu().numpy()
    # The original returns its own class, since a subclass may be constructed otherwise.
    kind = next((base for base in type(self).__mro__ if base.__name__ == "BitmapMasks"), type(self))
    return kind(crops, *shape)
