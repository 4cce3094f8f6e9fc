"""What the tests of swapped modules share, with a call of each stage of torchvision's R-CNNs."""

import torch
from torch.utils._pytree import tree_map_only
from torchvision.models.detection import roi_heads, rpn, transform

from .calls import RecordedOps

SHAPES, LEVELS, CLASSES = [(60, 90), (80, 50), (70, 70)], [120, 40, 7], 5


def boxes(*shape):
    """Some overhang their image, or lie wholly outside it."""
    starts = 100 * torch.rand(*shape, 2, dtype=torch.float64) - 20
    return torch.cat([starts, starts + 10 + 30 * torch.rand(*shape, 2)], -1)


def network():
    most = {"training": 30, "testing": 20}
    return rpn.RegionProposalNetwork(None, None, 0.5, 0.2, 16, 0.5, most, {"training": 99, "testing": 12}, 0.4, 0.3)


def heads():
    return roi_heads.RoIHeads(None, None, None, 0.4, 0.2, 12, 0.25, (10.0, 8.0, 5.0, 3.0), 0.2, 0.4, 15).eval()


def resizer():
    return transform.GeneralizedRCNNTransform(60, 90, [0.0] * 3, [1.0] * 3).eval()


def labels(length, objects):
    return torch.cat([torch.randint(1, CLASSES, (objects,)), torch.randint(-1, 1, (length - objects,))]).roll(
        length // 3
    )


def detections(count):
    inside = boxes(count).clamp(0, 50) + torch.tensor([0, 0, 1, 1])
    return {"boxes": inside, "masks": torch.rand(count, 1, 6, 6).double(), "keypoints": torch.rand(count, 2, 3)}


# Each method's module and arguments, and how often it may wait for the device.
STAGES = {
    "filter_proposals": (network, lambda: (boxes(3, 167), torch.randn(3 * 167, 1).double(), SHAPES, LEVELS), 1),
    "assign_targets_to_anchors": (
        network,
        lambda: ([boxes(200)] * 3, [{"boxes": boxes(count)} for count in (4, 0, 1)]),
        0,
    ),
    "compute_loss": (
        network,
        lambda: (
            torch.randn(120, 1),
            torch.randn(120, 4),
            [labels(40, objects).clamp(max=1).float() for objects in (3, 0, 36)],
            tuple(torch.randn(3, 40, 4)),
        ),
        1,
    ),
    "assign_targets_to_proposals": (
        heads,
        lambda: ([boxes(90), boxes(9), boxes(50)], [boxes(4), boxes(0), boxes(1)], [labels(n, n) for n in (4, 0, 1)]),
        0,
    ),
    "subsample": (heads, lambda: ([labels(50, 9), labels(7, 0), labels(0, 0), labels(30, 2)],), 1),
    "postprocess_detections": (
        heads,
        lambda: (
            torch.randn(46, CLASSES).double(),
            8 * torch.randn(46, 4 * CLASSES).double(),
            [boxes(40), boxes(0), boxes(6)],
            SHAPES,
        ),
        1,
    ),
    "postprocess": (resizer, lambda: ([detections(n) for n in (3, 0, 1)], SHAPES, [(45, 99), (80, 50), (91, 90)]), 0),
}


def prepare(name, device="cpu", dtype=torch.float64):
    make, arguments, _ = STAGES[name]
    move = lambda tensor: tensor.to(device, dtype if tensor.dtype == torch.float64 else None)  # noqa: E731
    return make(), tree_map_only(torch.Tensor, move, arguments())


def runs_ours(function, *arguments):
    with RecordedOps() as recorded:
        function(*arguments)
    return any(op.namespace == "roi_ops" for op, _, _ in recorded.calls)
