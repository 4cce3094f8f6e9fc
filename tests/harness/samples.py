"""Small calls of each operator. All take the same `images`, `channels` and `count` (of boxes, where there are any)."""

import math

import torch
from reference.common import per_axis

from .box_forms import curved, rotated
from .calls import Call, ForwardCall
from .detections import clustered_boxes, in_degrees, pasted_boxes
from .inputs import exact_boxes, exact_values, seeded, with_unambiguous_bins

HALF_SCALE = {"output_size": (3, 5), "spatial_scale": 0.5}


def scales_of_corners(options, axes=2):
    return torch.tensor(per_axis(options["spatial_scale"], axes)[::-1] * 2)


def on_one_map(name, images, channels, size, boxes, options):
    """`boxes` are in pixels of the map."""
    boxes = torch.cat([boxes[:, :1], boxes[:, 1:] / scales_of_corners(options, len(size))], 1)
    return Call(name, {"input": exact_values(images, channels, *size), "boxes": boxes}, options)


def roi_align(images=2, channels=4, count=9, size=(11, 13), **options):
    options = HALF_SCALE | {"sampling_ratio": 2, "aligned": True} | options
    boxes = exact_boxes(count, images, size, options["output_size"], options["sampling_ratio"])
    return on_one_map("roi_align", images, channels, size, boxes, options)


def multiscale_roi_align(images=2, channels=4, count=9, sizes=((21, 26), (11, 13), (6, 7)), **options):
    options = {
        "output_size": (3, 5),
        "spatial_scales": [1.0, 0.5, 0.25],
        "sampling_ratio": 2,
        "aligned": True,
        "canonical_size": 8,
        "canonical_level": 1,
    } | options
    features = [exact_values(images, channels, *size, seed=level) for level, size in enumerate(sizes)]
    boxes = exact_boxes(count, images, sizes[0], options["output_size"], options["sampling_ratio"])
    return Call("multiscale_roi_align", {"features": features, "boxes": boxes}, options)


def deform_ps_roi_pool(images=2, channels=4, count=9, size=(11, 13), classes=1, parts=(2, 4), **options):
    """`channels` counts those of one class in the output. Without `parts` there are no offsets."""
    options = {
        "output_size": (2, 4),
        "spatial_scale": 0.5,
        "sampling_ratio": 2,
        "group_size": 1,
        "offset_scale": 0.125,
    } | options
    boxes = exact_boxes(count, images, size, 1, 1)
    boxes[:, 1:] /= scales_of_corners(options)
    input = exact_values(images, channels * classes * options["group_size"] ** 2, *size)
    offsets = (exact_values(count, 2 * classes, *parts, seed=2) * 8).round() / 8 if parts else None
    return Call("deform_ps_roi_pool", {"input": input, "boxes": boxes, "offsets": offsets}, options)


def roi_pool(images=2, channels=4, count=9, size=(11, 13), **options):
    options = HALF_SCALE | options
    boxes = exact_boxes(count, images, size, options["output_size"], 1)
    if options.get("convention") == "mmcv":
        boxes[:, 3:] -= scales_of_corners(options)[2:]  # mmcv adds a pixel of the image to each side
    else:
        boxes = with_unambiguous_bins(boxes, options["output_size"], inclusive=True)
    return on_one_map("roi_pool", images, channels, size, boxes, options)


def ps_roi_align(images=2, channels=4, count=9, size=(11, 13), **options):
    """`channels` counts those of the output."""
    options = HALF_SCALE | {"sampling_ratio": 2} | options
    boxes = exact_boxes(count, images, size, options["output_size"], options["sampling_ratio"])
    planes = channels * math.prod(per_axis(options["output_size"]))
    return on_one_map("ps_roi_align", images, planes, size, boxes, options)


def ps_roi_pool(images=2, channels=4, count=9, size=(11, 13), **options):
    """`channels` counts those of the output."""
    options = HALF_SCALE | options
    boxes = with_unambiguous_bins(exact_boxes(count, images, size, 1, 1), options["output_size"], inclusive=False)
    planes = channels * math.prod(per_axis(options["output_size"]))
    return on_one_map("ps_roi_pool", images, planes, size, boxes, options)


def deform_roi_pool(images=2, channels=4, count=9, size=(11, 13), deformed=True, **options):
    options = HALF_SCALE | {"sampling_ratio": 2, "offset_scale": 0.125} | options
    boxes = exact_boxes(count, images, size, options["output_size"], options["sampling_ratio"])
    offsets = (exact_values(count, 2, *per_axis(options["output_size"]), seed=2) * 8).round() / 8
    call = on_one_map("deform_roi_pool", images, channels, size, boxes, options)
    return Call(call.name, call.tensors | {"offsets": offsets if deformed else None}, options)


def precise_roi_pool(images=2, channels=4, count=9, size=(11, 13), **options):
    options = HALF_SCALE | options
    boxes = exact_boxes(count, images, size, options["output_size"], 1)
    return on_one_map("precise_roi_pool", images, channels, size, boxes, options)


def with_angles(call):
    """No angle but 0 puts the samples on exact positions, so float32 results carry the rounding of those."""
    greatest = 127 if call.options.get("degrees") else math.pi  # degrees stay within int8
    angles = greatest * (2 * torch.rand(len(call.boxes), generator=seeded(3)) - 1)
    return call.replace(boxes=rotated(call.boxes, angles))


def roi_align_rotated(images=2, channels=4, count=9, size=(11, 13), **options):
    """`channels` counts those of one orientation."""
    options = HALF_SCALE | {"sampling_ratio": 2} | options
    boxes = exact_boxes(count, images, size, options["output_size"], options["sampling_ratio"])
    channels *= options.get("orientations", 1)
    return with_angles(on_one_map("roi_align_rotated", images, channels, size, boxes, options))


def multiscale_roi_align_rotated(images=2, channels=4, count=9, sizes=((11, 13), (6, 7), (3, 4)), **options):
    """`channels` counts those of one orientation."""
    options = {"spatial_scales": [0.5, 0.25, 0.125], "canonical_level": 2} | options
    upright = multiscale_roi_align(images, channels * options.get("orientations", 1), count, sizes, **options)
    upright.boxes[:, 1:] /= max(options["spatial_scales"])
    return with_angles(Call("multiscale_roi_align_rotated", upright.tensors, upright.options))


def bent(boxes, seed=0):
    """Curves with no two points alike. Either one may have the ends that are further apart."""
    points = curved(boxes)[:, 1:].unflatten(1, (8, 2))
    points[:, [1, 2, 5, 6]] += (8 * exact_values(len(boxes), 4, 2, seed=seed)).round() / 4
    points[:, 4, 0] = (points[:, 0, 0] + points[:, 3, 0]) / 2
    points[::2] = points[::2].flip(1)
    return torch.cat([boxes[:, :1], points.flatten(1)], 1)


def bezier_align(images=2, channels=4, count=9, size=(11, 13), **options):
    """Samples lie on exact positions only for 1, 2 or 4 bins along each axis."""
    options = HALF_SCALE | {"output_size": (2, 4), "sampling_ratio": 2} | options
    boxes = exact_boxes(count, images, size, options["output_size"], options["sampling_ratio"])
    call = on_one_map("bezier_align", images, channels, size, boxes, options)
    return call.replace(boxes=bent(call.boxes))


def roi_align_3d(images=2, channels=4, count=9, size=(7, 9, 10), **options):
    options = {"output_size": (2, 3, 4), "spatial_scale": 0.5, "sampling_ratio": 2} | options
    boxes = exact_boxes(count, images, size, options["output_size"], options["sampling_ratio"])
    return on_one_map("roi_align_3d", images, channels, size, boxes, options)


WINDOW = {"kernel_size": (3, 2), "padding": (1, 2), "stride": (2, 1), "dilation": (1, 2)}


def windows(name, images=2, channels=4, count=None, size=(11, 13), **options):
    """A call of images2neibs, sliding_window or unfold."""
    return Call(name, {"input": exact_values(images, channels, *size)}, options or WINDOW)


def packed_images2neibs(images=2, channels=4, count=None, size=(7, 9), **options):
    return Call("images2neibs", {"input": exact_values(images, size[0], channels, size[1], 4)}, options or WINDOW)


def transpose_of(call, reduce="sum"):
    """The call of fold or sliding_window_transpose that undoes the shapes of this one."""
    input = exact_values(*call.expected_output().shape, seed=2)
    options = call.options | {"output_size": tuple(call.features[0].shape[2:]), "reduce": reduce}
    if call.name == "unfold":
        return Call("fold", {"input": input}, options)
    del options["kernel_size"]
    return Call("sliding_window_transpose", {"windows": input}, options)


def transposed_windows(name, reduce="sum", **arguments):
    return transpose_of(windows(name, **arguments), reduce)


def weighted_fold(**arguments):
    """The weight is a setting here, and gets no gradient."""
    call = transposed_windows("unfold", "mean", **{"kernel_size": (3, 4), "stride": (1, 2)} | arguments)
    return call.replace(weight=exact_values(*call.options["kernel_size"]).abs() + 0.25)


def roi_score_pool(images=2, channels=4, count=9):
    shapes = [(images, channels, count, 1), (images, 2 * channels), (images, channels // 2, 3)]
    inputs = [exact_values(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    return Call("roi_score_pool", {"inputs": inputs}, {"num_classes": 3})


def roi_score_reshape(images=2, channels=4, count=9):
    tensors = {"scores": exact_values(count, channels), "boxes": exact_boxes(count, images, (11, 13), 1, 1)}
    return Call("roi_score_reshape", tensors, {"num_images": images, "max_boxes": max(count, 20)})


def paste_masks(images=None, channels=4, count=9, size=(5, 6), **options):
    """`size` is that of the masks, which have no axis of channels if `channels` is None."""
    options = {"image_size": (11, 13), "convention": "detectron2"} | options
    boxes = pasted_boxes(count, options["image_size"], size, options["convention"])
    masks = exact_values(count, *([] if channels is None else [channels]), *size)
    return Call("paste_masks", {"masks": masks, "boxes": boxes}, options)


def decode_keypoints(images=None, channels=4, count=9, size=(5, 6)):
    """Neighbouring cells differ, so that rounding does not decide a maximum. The boxes are exact in 16 bits."""
    cells = size[0] * size[1]
    ranks = torch.rand(count, channels, cells, generator=seeded(0)).argsort(2)
    heatmaps = (4 - (ranks - cells + 1).clamp(min=-16).square() / 64).unflatten(2, size)
    starts, sides = torch.randint(-4, 60, (2, count, 2), generator=seeded(1)) / 2
    return ForwardCall("decode_keypoints", {"heatmaps": heatmaps, "boxes": torch.cat([starts, starts + sides], 1)}, {})


def candidates(count, rotated, degrees, seed=0):
    boxes = clustered_boxes(count, rotated, seed)
    return in_degrees(boxes) if degrees else boxes


def declared(rotated):
    return {"rotated": True} if rotated else {}


def nms(images=None, channels=None, count=9, rotated=False, groups=2, seed=0, **options):
    """`groups` is how many there are, or None. Some scores tie."""
    tensors = {
        "boxes": candidates(count, rotated, options.get("degrees"), seed),
        "scores": exact_values(count, seed=seed + 1),
        "groups": groups and torch.randint(0, groups, (count,), generator=seeded(seed + 2)),
    }
    return ForwardCall("nms", tensors, {"iou_threshold": 0.3} | declared(rotated) | options)


def padded_nms(images=2, channels=None, count=9, **options):
    calls = [nms(count=count, seed=3 * image, **{"max_kept": 7} | options) for image in range(max(images, 1))]
    tensors = {
        name: None if tensor is None else torch.stack([call.tensors[name] for call in calls])[:images]
        for name, tensor in calls[0].tensors.items()
    }
    return ForwardCall("padded_nms", tensors, calls[0].options)


def soft_nms(images=None, channels=None, count=9, **options):
    return ForwardCall(**vars(nms(count=count, **options)) | {"name": "soft_nms"})


def box_iou(images=None, channels=4, count=9, rotated=False, **options):
    """`channels` counts the second boxes, unless they are aligned."""
    options = {"mode": "iou", "aligned": False} | declared(rotated) | options
    counts = [count, count if options["aligned"] else channels]
    first, second = candidates(sum(counts), rotated, options.get("degrees")).split(counts)
    return ForwardCall("box_iou", {"boxes1": first.clone(), "boxes2": second.clone()}, options)
