"""Finds where in a photograph a crop was taken, by gradient descent on the coordinates of a box."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import torch
from photo import PhotoError, load_photo

import roi_ops

TARGET = (0.30, 0.10, 0.60, 0.42)  # x1, y1, x2, y2, as shares of the photograph
START = (0.36, 0.04, 0.70, 0.50)
CROP_SIDE = 64


def crop(photo: torch.Tensor, box: torch.Tensor, side: int = CROP_SIDE) -> torch.Tensor:
    return roi_ops.roi_align(photo[None], [box[None]], side, aligned=True)


def fit_box(photo: torch.Tensor, target: torch.Tensor, start: torch.Tensor) -> torch.Tensor:
    """The box near `start` whose crop of the photograph is `target`."""
    box = start.clone().requires_grad_()
    # Coarse bins see far, and fine ones settle the last pixel.
    for side, pixels_per_step in ((4, 4.0), (16, 1.0), (CROP_SIDE, 0.1)):
        wanted = torch.nn.functional.adaptive_avg_pool2d(target, side)
        optimizer = torch.optim.Adam([box], lr=pixels_per_step)
        for _ in range(80):
            optimizer.zero_grad()
            loss = torch.nn.functional.mse_loss(crop(photo, box, side), wanted)
            torch.autograd.backward(loss)
            optimizer.step()
        print(f"{side:2} x {side:2} bins: loss {loss.item():.1e}, box {described(box)}")
    return box.detach()


def described(box: torch.Tensor) -> str:
    return " ".join(f"{coordinate:6.1f}" for coordinate in box.tolist())


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--image", type=Path, help="your own photograph")
    try:
        photo = load_photo(parser.parse_args(arguments).image)
    except PhotoError as error:
        parser.error(str(error))
    true_box, start = (torch.tensor(shares) * torch.tensor(photo.shape[:0:-1] * 2) for shares in (TARGET, START))
    print(f"Starting at {described(start)}, to find {described(true_box)}")
    found = fit_box(photo, crop(photo, true_box), start)
    print(f"Largest error: {(found - true_box).abs().max():.2f} pixels")


if __name__ == "__main__":
    main()
