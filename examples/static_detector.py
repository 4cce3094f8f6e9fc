"""A detector from backbone to masks in which no shape depends on data, so that every compiler takes it whole.

Its weights are random. Absent proposals and detections are padding rows, and absent candidates have the score -inf.
"""

import torch
from torch import Tensor, nn

import roi_ops

STRIDE, CHANNELS, CLASSES = 8, 16, 3
ANCHOR, PROPOSALS, DETECTIONS = 24, 32, 12


def taken(values: Tensor, indices: Tensor) -> Tensor:
    """The rows of (B, K, columns) that padded_nms kept, and zeros for its padding."""
    rows = values.gather(1, indices.clamp(min=0)[:, :, None].expand(-1, -1, values.shape[2]))
    return torch.where(indices[:, :, None] >= 0, rows, 0)


def table(boxes: Tensor, indices: Tensor) -> Tensor:
    """From (B, K, 4) to (B * K, 5). Padding gets the image -1, and so pools to zeros."""
    images = torch.arange(boxes.shape[0], device=boxes.device)[:, None]
    return torch.cat([torch.where(indices >= 0, images, -1)[:, :, None].to(boxes), boxes], 2).flatten(0, 1)


class StaticDetector(nn.Module):
    """From (B, 3, H, W) pictures to boxes, scores, labels and masks, with DETECTIONS rows a picture, and counts."""

    def __init__(self) -> None:
        super().__init__()
        self.backbone = nn.Sequential(nn.Conv2d(3, CHANNELS, STRIDE, STRIDE), nn.Tanh())
        self.proposal_head = nn.Conv2d(CHANNELS, 1 + 4, 3, padding=1)
        self.pool = roi_ops.RoIAlign(4, 1 / STRIDE, sampling_ratio=2, aligned=True)
        self.box_head = nn.Linear(CHANNELS * 4 * 4, CLASSES + 4)
        self.mask_head = nn.ConvTranspose2d(CHANNELS, 1, 2, stride=2)

    def propose(self, features: Tensor) -> tuple[Tensor, Tensor]:
        ys, xs = (STRIDE * (torch.arange(size, device=features.device) + 0.5) for size in features.shape[2:])
        centres = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), 2).flatten(0, 1)
        predictions = self.proposal_head(features).flatten(2).transpose(1, 2)
        boxes = torch.cat([centres - ANCHOR / 2, centres + ANCHOR / 2], 1) + ANCHOR * predictions[:, :, 1:]
        kept, _ = roi_ops.padded_nms(boxes, predictions[:, :, 0], 0.5, PROPOSALS, score_threshold=0)
        return taken(boxes, kept), kept

    def forward(self, pictures: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        images, _, height, width = pictures.shape
        features = self.backbone(2 * pictures - 1)
        proposals, proposed = self.propose(features)

        predictions = self.box_head(self.pool(features, table(proposals, proposed)).flatten(1))
        logits, moves = predictions.unflatten(0, (images, PROPOSALS)).split([CLASSES, 4], 2)
        scores, labels = logits.softmax(2).max(2)
        boxes = proposals + ANCHOR * moves
        candidates = torch.where(proposed >= 0, scores, -torch.inf)
        kept, counts = roi_ops.padded_nms(boxes, candidates, 0.1, DETECTIONS, groups=labels)
        boxes = taken(boxes, kept)
        scores, labels = (taken(values[:, :, None], kept)[:, :, 0] for values in (scores, labels))

        # The box of a padding row has no size, so that its mask is empty.
        small_masks = self.mask_head(self.pool(features, table(boxes, kept))).sigmoid()[:, 0]
        masks = roi_ops.paste_masks(small_masks, boxes.flatten(0, 1), (height, width), threshold=0.5)
        return boxes, scores, labels, masks.unflatten(0, (images, DETECTIONS)), counts


def main() -> None:
    torch.manual_seed(0)
    detector = torch.compile(StaticDetector().eval(), fullgraph=True)
    with torch.no_grad():
        boxes, scores, labels, masks, counts = detector(torch.rand(2, 3, 48, 64))
    for image, count in enumerate(counts.tolist()):
        print(f"Picture {image}: {count} of {DETECTIONS} rows are detections")
        for box, score, label, mask in zip(
            *(own[image, :count] for own in (boxes, scores, labels, masks)), strict=True
        ):
            print(f"  class {label}, score {score:.3f}, box {box.round().int().tolist()}, {mask.sum()} pixels")


if __name__ == "__main__":
    main()
