"""Bringing detections back to the size of their images."""

import torch
from torch import Tensor
from torchvision.models.detection import transform

from roi_ops.compat.torchvision._selection import constant
from roi_ops.compat.torchvision._stage import Staged, stage
from roi_ops.compat.torchvision.detections import paste_masks_in_image


def scaled(values: Tensor, factors: list[float]) -> Tensor:
    result = values * constant(factors, torch.float32, values.device)
    return result.to(values.dtype) if values.is_floating_point() else result


class GeneralizedRCNNTransform(Staged, transform.GeneralizedRCNNTransform):  # type: ignore[misc]
    """``torchvision.models.detection.transform.GeneralizedRCNNTransform``, which pastes an image's masks at once."""

    @stage({})
    def postprocess(
        self,
        result: list[dict[str, Tensor]],
        image_shapes: list[tuple[int, int]],
        original_image_sizes: list[tuple[int, int]],
    ) -> list[dict[str, Tensor]]:
        if self.training:
            return result
        # Nothing is changed before all is done, so that the original can still take the call.
        changes = []
        for found, (height, width), size in zip(result, image_shapes, original_image_sizes, strict=True):
            across, down = size[1] / width, size[0] / height
            changed = {"boxes": scaled(found["boxes"], [across, down] * 2)}
            if "masks" in found:
                changed["masks"] = paste_masks_in_image(found["masks"], changed["boxes"], size)
            if "keypoints" in found:
                others = [1.0] * (found["keypoints"].shape[-1] - 2)  # usually the visibility
                changed["keypoints"] = scaled(found["keypoints"], [across, down, *others])
            changes.append(changed)
        for found, changed in zip(result, changes, strict=True):
            found.update(changed)
        return result
