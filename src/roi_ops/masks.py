"""Pasting the masks of boxes into images."""

import torch
from torch import Tensor

from roi_ops import _arguments as check
from roi_ops import _trial
from roi_ops._arguments import PerAxis, is_scripting
from roi_ops._module import ScriptableModule


def paste_masks(
    masks: Tensor,
    boxes: Tensor,
    image_size: PerAxis,
    *,
    convention: str = "detectron2",
    threshold: float | None = None,
) -> Tensor:
    """Resizes each mask to its box, bilinearly, in an image of its own that is zero elsewhere.

    Args:
        masks: (K, h, w) or (K, C, h, w). They get a gradient.
        boxes: (K, 4) rows of (x1, y1, x2, y2), in the image's pixels. They get none.
        image_size: (H, W), or one int for both.
        convention: ``"detectron2"`` samples the mask at the centre of each pixel, as mmdet does too.
            ``"torchvision"`` gives the mask a border of zeros and resizes it to a box of whole pixels.
        threshold: Makes the result ``value >= threshold``, without storing the values.

    Returns:
        (K, H, W) or (K, C, H, W), contiguous: of the masks' dtype, or bool with a threshold.
    """
    images: Tensor = torch.ops.roi_ops.paste_masks.default(
        check.tensor(masks, "masks"),
        check.tensor(boxes, "boxes"),
        check.per_axis(image_size, "image_size"),
        check.instance(convention, str, "convention"),
        check.optional(check.number, threshold, "threshold"),
    )
    return images


class PasteMasks(ScriptableModule):
    """:func:`paste_masks` as a module, called with ``(masks, boxes)``."""

    _operator = "paste_masks"
    _settings = ("image_size", "convention", "threshold")

    def __init__(self, image_size: PerAxis, *, convention: str = "detectron2", threshold: float | None = None) -> None:
        super().__init__()
        self.image_size = image_size
        self.convention = convention
        self.threshold = threshold
        _trial.check_settings(self, self.forward, (0, 1, 1), (0, 4), optional=("threshold",))

    def forward(self, masks: Tensor, boxes: Tensor) -> Tensor:
        if not is_scripting():
            return self._call(paste_masks, masks, boxes)
        images: Tensor = torch.ops.roi_ops.paste_masks(masks, boxes, *self._operands)
        return images
