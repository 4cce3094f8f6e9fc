"""Boxes without an image column, whose coordinates fit every float dtype."""

import torch

import roi_ops

from .inputs import seeded


def clustered_boxes(count, rotated=False, seed=0):
    """Candidates around a few objects, on whole pixels. Upright IoUs are then fractions of small integers."""
    generator = seeded(seed)
    objects = min(count // 8 + 1, 40)
    places = torch.randint(0, min(12 * objects, 200), (objects, 2), generator=generator)
    owners = torch.randint(0, objects, (count,), generator=generator)
    starts = places[owners] + torch.randint(0, 10, (count, 2), generator=generator)
    sides = torch.randint(8, 24, (count, 2), generator=generator)
    if not rotated:
        return torch.cat([starts, starts + sides], 1).float()
    return torch.cat([starts, sides, torch.randint(-127, 128, (count, 1), generator=generator) / 32], 1)


def in_degrees(boxes):
    """Other angles than the same in radians, which would not be exact."""
    return boxes * torch.tensor([1, 1, 1, 1, 32])


def as_rotated(boxes, angle=0.0):
    starts, ends = boxes[..., :2], boxes[..., 2:]
    return torch.cat([(starts + ends) / 2, ends - starts, torch.full_like(boxes[..., :1], angle)], -1)


def pasted_boxes(count, image_size, mask_size, convention, seed=0):
    """Some overhang the image. Each fills a power of two of pixels, which makes every weight exact."""
    generator = seeded(seed)
    image, mask = (torch.tensor(size[::-1]) for size in (image_size, mask_size))
    sides = 2 ** (torch.rand(count, 2, generator=generator) * (image.log2() + 0.5) + 0.5).round().clamp(min=1)
    starts = image * torch.rand(count, 2, generator=generator) - sides / 2
    if convention == "detectron2":
        starts = (starts * 8).round() / 8
        return torch.cat([starts, starts + sides], 1)
    # The grown box has its corners well away from the integers that they are cut to.
    first, last = (pixel + torch.where(pixel < 0, -0.4, 0.4) for pixel in (starts.round(), starts.round() + sides - 1))
    centres, halves = (first + last) / 2, (last - first) / 2 * mask / (mask + 2)
    return torch.cat([centres - halves, centres + halves], 1)


def kept_by_both(call):
    """The result of a call of nms, after checking that padded_nms keeps the same."""
    kept = call.forward()
    room = call.options.get("max_kept", len(call.boxes) + 1)
    batch = call.map(lambda tensor: tensor[None]).replace(max_kept=room)
    (indices,), (count,) = batch.forward(roi_ops.padded_nms)
    assert torch.equal(indices[:count], kept)
    assert indices[count:].tolist() == [-1] * (room - len(kept))
    return kept
