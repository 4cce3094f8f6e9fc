"""The convolutions, attention and focal loss of ``mmcv.ops``, by torchvision, torch and mmcv's own Python."""

import torch
import torchvision
from torch import Tensor
from torch.nn import functional

from roi_ops._arguments import PerAxis
from roi_ops.compat._boxes import widened


def modulated_deform_conv2d(
    input: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    deform_groups: int = 1,
) -> Tensor:
    """As in mmcv, the offsets decide the dtype. torchvision infers both kinds of groups from the shapes."""
    if input.shape[1] != groups * weight.shape[1]:
        raise ValueError(f"input must have {groups * weight.shape[1]} channels, but has {input.shape[1]}")
    if offset.shape[1] != (wanted := 2 * deform_groups * weight.shape[2] * weight.shape[3]):
        raise ValueError(f"offset must have {wanted} channels, but has {offset.shape[1]}")
    mask, bias = (None if own is None else own.to(offset.dtype) for own in (mask, bias))
    input, weight = input.to(offset.dtype), weight.to(offset.dtype)
    result: Tensor = torchvision.ops.deform_conv2d(input, offset, weight, bias, stride, padding, dilation, mask)
    return result


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    deform_groups: int = 1,
    bias: bool = False,
    im2col_step: int = 32,
) -> Tensor:
    if bias is not False:
        raise ValueError(f"bias must be False, but is {bias}")
    return modulated_deform_conv2d(input, offset, None, weight, None, stride, padding, dilation, groups, deform_groups)


def masked_conv2d(
    features: Tensor, mask: Tensor, weight: Tensor, bias: Tensor, padding: PerAxis = 0, stride: PerAxis = 1
) -> Tensor:
    return functional.conv2d(features, weight, bias, stride, padding).where(mask > 0, 0)


def sigmoid_focal_loss(
    input: Tensor,
    target: Tensor,
    gamma: float = 2.0,
    alpha: float = 0.25,
    weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """For (N, C) logits and (N,) classes, of which C is the background. The mean is over the N rows."""
    if input.dim() != 2 or target.shape != input.shape[:1]:
        raise ValueError(
            f"input and target must have shapes (N, C) and (N,), but have {input.shape} and {target.shape}"
        )
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"reduction must be 'none', 'mean' or 'sum', but is {reduction!r}")
    logits, is_target = widened(input), target.unsqueeze(1) == torch.arange(input.shape[1], device=input.device)
    margins = torch.where(is_target, logits, -logits)
    # The power goes through a logarithm, so that its gradient stays finite where the sigmoid saturates.
    losses = (gamma * functional.logsigmoid(-margins)).exp() * functional.logsigmoid(margins)
    losses = torch.where(is_target, -alpha * losses, (alpha - 1) * losses)
    losses = losses if weight is None else losses * weight[target].unsqueeze(1)
    if reduction != "none":
        losses = losses.sum() / (len(input) if reduction == "mean" else 1)
    return losses.to(input.dtype)


def deformable_attention(
    value: Tensor, shapes: Tensor, level_starts: Tensor, locations: Tensor, weights: Tensor, im2col_step: int
) -> Tensor:
    from mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch

    # The sizes are read at once, where mmcv's Python would wait for each.
    result: Tensor = multi_scale_deformable_attn_pytorch(
        value, shapes.tolist(), locations.to(value.dtype), weights.to(value.dtype)
    )
    return result
