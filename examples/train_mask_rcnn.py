"""Trains torchvision's Mask R-CNN on generated shapes, with all of its pooling done by roi_ops.

python examples/train_mask_rcnn.py
torchrun --standalone --nproc-per-node 2 examples/train_mask_rcnn.py
"""

import argparse
import logging
import os
import statistics
from collections.abc import Sequence
from functools import partial

import shapes
import torch
from torch import distributed, nn
from torchvision.models.detection import MaskRCNN, roi_heads
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from tqdm import trange

import roi_ops

_WARM_UP_STEPS = 10


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    has_cuda = torch.cuda.is_available() and roi_ops.build_info()["cuda"] is not None
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("--device", choices=["cpu", "cuda"], default="cuda" if has_cuda else "cpu", help="default: %(default)s")
    add("--steps", type=int, default=40, help="default: %(default)s")
    add("--batch", type=int, default=2, help="images a step in each process (default: %(default)s)")
    add("--size", type=int, default=128, help="side of an image (default: %(default)s)")
    add(
        "--dtype",
        choices=["float32", "bfloat16", "float16"],
        help="the 16-bit ones use autocast (default: float16 on CUDA; float32 on the CPU, as many are slow in 16 bits)",
    )
    options = parser.parse_args(arguments)
    for name, least in (("steps", 1), ("batch", 1), ("size", 32)):
        if getattr(options, name) < least:
            parser.error(f"--{name} must be at least {least}, but is {getattr(options, name)}")
    if options.device == "cuda" and not has_cuda:
        parser.error("--device cuda needs a GPU and a CUDA build of roi_ops")
    if options.device == "cuda" and int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > torch.cuda.device_count():
        parser.error("--device cuda needs a GPU for each process: start fewer, or use --device cpu")
    options.dtype = getattr(torch, options.dtype or ("float16" if options.device == "cuda" else "float32"))
    return options


def build_model(size: int) -> nn.Module:
    # Group norm, because there are no pretrained statistics to freeze and the batches are small.
    backbone = resnet_fpn_backbone(
        backbone_name="resnet18", weights=None, norm_layer=partial(nn.GroupNorm, 32), trainable_layers=5
    )
    model: nn.Module = MaskRCNN(
        backbone,
        len(shapes.CLASSES),
        min_size=size,
        max_size=size,
        rpn_post_nms_top_n_train=200,
        box_batch_size_per_image=32,
    )
    # The whole switch: the model's modules, and the function that crops its mask targets.
    roi_ops.accelerate(model)
    roi_heads.project_masks_on_boxes = roi_ops.compat.torchvision.project_masks_on_boxes
    return model


def train(model: nn.Module, options: argparse.Namespace, device: torch.device, rank: int) -> list[float]:
    """Returns this process's loss at each step."""
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-4)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 0.1, total_iters=_WARM_UP_STEPS)
    scaler = torch.GradScaler(device.type, init_scale=256, enabled=options.dtype == torch.float16)
    generator = torch.Generator().manual_seed(rank)  # each process draws pictures of its own
    losses = []
    progress = trange(options.steps, unit="step", disable=rank > 0)
    for _ in progress:
        batch = [shapes.draw(options.size, generator) for _ in range(options.batch)]
        images = [image.to(device) for image, _ in batch]
        targets = [{key: value.to(device) for key, value in target.items()} for _, target in batch]
        with torch.autocast(device.type, options.dtype, enabled=options.dtype != torch.float32):
            loss = torch.stack(list(model(images, targets).values())).sum()
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        schedule.step()
        losses.append(loss.item())
        progress.set_postfix(loss=f"{losses[-1]:.3f}")
    return losses


def main(arguments: Sequence[str] | None = None) -> nn.Module:
    """Returns the trained model."""
    options = parse(arguments)
    rank, device = int(os.environ.get("RANK", 0)), torch.device(options.device)
    if device.type == "cuda":
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    if rank == 0:
        logging.basicConfig(format="%(name)s: %(message)s")
        logging.getLogger("roi_ops").setLevel(logging.INFO)

    torch.manual_seed(rank)
    model = build_model(options.size).to(device)
    if distributed.is_torchelastic_launched():
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
        try:
            losses = train(nn.parallel.DistributedDataParallel(model), options, device, rank)
        finally:
            distributed.destroy_process_group()
    else:
        losses = train(model, options, device, rank)

    if rank == 0:
        quarter = max(len(losses) // 4, 1)
        first, last = statistics.mean(losses[:quarter]), statistics.mean(losses[-quarter:])
        print(f"Mean loss: {first:.3f} in the first quarter of the steps, {last:.3f} in the last")
    return model


if __name__ == "__main__":
    main()
