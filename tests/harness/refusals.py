"""Arguments that must be refused."""

import math
from dataclasses import dataclass

import torch

from .calls import each


@dataclass(frozen=True)
class Refusal:
    argument: str
    label: str
    value: object  # the bad value, or a function that makes it from the good one
    error: type = ValueError
    mentions: str = ""  # a pattern for what came, beside the argument's name

    def spoil(self, call):
        good = (call.tensors | call.options).get(self.argument)
        return call.replace(**{self.argument: self.value(good) if callable(self.value) else self.value})


def bad_values(argument, *values):
    return [Refusal(argument, str(value), value, mentions=str(value)) for value in values]


def bad_per_axis(argument, *values):
    return [
        *bad_values(argument, *values),
        Refusal(argument, "second_axis", (2, values[0]), mentions=str(values[0])),
        Refusal(argument, "four_axes", (2, 2, 2, 2)),
        Refusal(argument, "float", 2.5, TypeError),
    ]


def on_every_tensor(function):
    return lambda value: each(function, value)


def on_last_tensor(function):
    return lambda tensors: [*tensors[:-1], function(tensors[-1])]


def on_another_device(tensor):
    return tensor.to("cpu" if tensor.is_cuda else "meta")


def quantized(tensor):
    return torch.quantize_per_tensor(tensor, 0.1, 0, torch.qint8)


def not_floating(argument):
    return [
        Refusal(argument, "integer", on_every_tensor(torch.Tensor.long), TypeError, "int64|Long"),
        Refusal(argument, "complex", on_every_tensor(torch.Tensor.cfloat), TypeError, "(?i:complex)"),
        Refusal(argument, "none", None, TypeError),
    ]


def bad_maps(argument):
    return [
        *not_floating(argument),
        Refusal(argument, "signed_bytes", on_every_tensor(torch.Tensor.char), TypeError, "int8|Char"),
        Refusal(argument, "quantized", on_every_tensor(quantized), TypeError, "quantized"),
        Refusal(argument, "3d", on_every_tensor(lambda maps: maps[0]), mentions="4"),
        Refusal(argument, "5d", on_every_tensor(lambda maps: maps[None]), mentions="5"),
        Refusal(argument, "no_height", on_every_tensor(lambda maps: maps[:, :, :0]), mentions="0"),
        Refusal(argument, "no_width", on_every_tensor(lambda maps: maps[..., :0]), mentions="0"),
    ]


def bad_boxes(columns):
    right, fewer, more = str(columns), str(columns - 1), str(columns + 1)
    return [
        Refusal("boxes", "1d", lambda boxes: boxes[0], mentions=right),
        Refusal("boxes", "3d", lambda boxes: boxes[None], mentions=right),
        Refusal("boxes", "too_few_columns", lambda boxes: boxes[:, 1:], mentions=fewer),
        Refusal("boxes", "too_many_columns", lambda boxes: boxes.new_zeros(len(boxes), columns + 1), mentions=more),
        Refusal("boxes", "bool", torch.Tensor.bool, TypeError, "[Bb]ool"),
        Refusal("boxes", "complex", torch.Tensor.cfloat, TypeError, "(?i:complex)"),
        Refusal("boxes", "none", None, TypeError),
        Refusal("boxes", "nested_lists", lambda boxes: boxes[:2].tolist(), TypeError),
        Refusal("boxes", "device", on_another_device, mentions="cpu"),
        Refusal("boxes", "list_too_short", lambda boxes: [boxes[:, 1:]], mentions="1"),
        Refusal("boxes", "list_too_long", lambda boxes: list(boxes[:, 1:].tensor_split(3)), mentions="3"),
        Refusal("boxes", "list_with_image_indices", lambda boxes: list(boxes.tensor_split(2)), mentions=right),
    ]


BOXES = bad_boxes(5)

BAD_SCALES = (0, -1, math.inf, math.nan)

OUTPUT_SIZE = bad_per_axis("output_size", 0, -1, 4097)
SAMPLING_RATIO = bad_per_axis("sampling_ratio", 1025)
SPATIAL_SCALE = [*bad_values("spatial_scale", *BAD_SCALES), Refusal("spatial_scale", "text", "half", TypeError)]
PAIR_OF_SCALES = [
    *[Refusal("spatial_scale", f"y_{scale}", (scale, 0.5), mentions=str(scale)) for scale in BAD_SCALES],
    *[Refusal("spatial_scale", f"x_{scale}", (0.5, scale), mentions=str(scale)) for scale in BAD_SCALES],
    Refusal("spatial_scale", "three_axes", (0.5, 0.5, 0.5), mentions="pair"),
    Refusal("spatial_scale", "x_text", (0.5, "half"), TypeError),
]
MEMORY_FORMAT = Refusal("memory_format", "channels_last_3d", torch.channels_last_3d)

REGIONS = [*BOXES, *OUTPUT_SIZE, *SAMPLING_RATIO]

ONE_MAP = [*bad_maps("input"), *SPATIAL_SCALE, *PAIR_OF_SCALES]

ALIGN = [
    *REGIONS,
    *bad_values("mode", "median"),
    *bad_values("convention", "caffe"),
    MEMORY_FORMAT,
]

ROI_ALIGN = [
    *ONE_MAP,
    *ALIGN,
    *bad_values("offset", math.inf, math.nan),
    Refusal("return_indices", "average", True, mentions="max"),
]


def bad_list(argument):
    return [
        Refusal(argument, "empty", []),
        Refusal(argument, "mixed_images", on_last_tensor(lambda tensor: tensor[:1]), mentions="1"),
        Refusal(argument, "mixed_dtypes", on_last_tensor(torch.Tensor.double), TypeError, "float64|[Dd]ouble"),
        Refusal(argument, "mixed_devices", on_last_tensor(on_another_device), mentions="cpu"),
    ]


PYRAMID = [
    *bad_maps("features"),
    *bad_list("features"),
    Refusal("features", "bytes_beside_floats", on_last_tensor(torch.Tensor.byte), TypeError, "uint8|Byte"),
    Refusal("features", "mixed_channels", on_last_tensor(lambda maps: maps[:, :3]), mentions="3"),
    Refusal("spatial_scales", "too_few", [1.0, 0.5], mentions="2"),
    *[Refusal("spatial_scales", str(scale), [1.0, 0.5, scale], mentions=str(scale)) for scale in BAD_SCALES],
    *bad_values("canonical_size", 0, -1),
]

MULTISCALE_ROI_ALIGN = [
    *PYRAMID,
    *ALIGN,
    Refusal("spatial_scales", "x_negative", [1.0, 0.5, (0.25, -1)], mentions="-1"),
    Refusal("spatial_scales", "three_axes", [1.0, 0.5, (0.25, 0.25, 0.25)], mentions="pair"),
]

DEFORM_PS_ROI_POOL = [
    *ONE_MAP,
    *REGIONS,
    *not_floating("offsets")[:2],
    *bad_values("sampling_ratio", 0, -1),
    *bad_values("group_size", 0, -1, 3),
    *bad_values("offset_scale", math.inf, math.nan),
    Refusal("offsets", "3d", lambda offsets: offsets[:, :, 0], mentions="4"),
    Refusal("offsets", "too_few_rows", lambda offsets: offsets[:7], mentions="7"),
    Refusal("offsets", "odd_planes", lambda offsets: offsets[:, [0, 1, 0]], mentions="3"),
    Refusal("offsets", "no_planes", lambda offsets: offsets[:, :0], mentions="0"),
    Refusal("offsets", "no_parts", lambda offsets: offsets[:, :, :0], mentions="0"),
    Refusal("offsets", "classes_not_dividing", lambda offsets: offsets.repeat(1, 3, 1, 1), mentions="class"),
    Refusal("offsets", "device", on_another_device, mentions="cpu"),
    Refusal("offsets", "list", torch.Tensor.tolist, TypeError),
]

BINS_ON_ONE_MAP = [*ONE_MAP, *OUTPUT_SIZE, MEMORY_FORMAT]

ROI_POOL = [*BINS_ON_ONE_MAP, *BOXES, *bad_values("mode", "median"), *bad_values("convention", "megengine")]

PS_ROI_POOL = [
    *BINS_ON_ONE_MAP,
    *BOXES,
    Refusal("input", "channels_not_a_multiple_of_the_bins", lambda input: input[:, 1:], mentions="59"),
]

PS_ROI_ALIGN = [*PS_ROI_POOL, *SAMPLING_RATIO]

DEFORM_ROI_POOL = [
    *BINS_ON_ONE_MAP,
    *BOXES,
    *SAMPLING_RATIO,
    *not_floating("offsets")[:2],
    *bad_values("offset_scale", math.inf, math.nan),
    Refusal("offsets", "3d", lambda offsets: offsets[:, :, 0], mentions="2"),
    Refusal("offsets", "too_few_rows", lambda offsets: offsets[:7], mentions="7"),
    Refusal("offsets", "two_classes", lambda offsets: offsets.repeat(1, 2, 1, 1), mentions="4"),
    Refusal("offsets", "other_bins", lambda offsets: offsets[..., :4], mentions="4"),
    Refusal("offsets", "device", on_another_device, mentions="cpu"),
    Refusal("offsets", "list", torch.Tensor.tolist, TypeError),
]

PRECISE_ROI_POOL = [*BINS_ON_ONE_MAP, *BOXES]

BEZIER_ALIGN = [*BINS_ON_ONE_MAP, *bad_boxes(17), *SAMPLING_RATIO]

ROTATED = [
    *bad_boxes(6),
    *OUTPUT_SIZE,
    *SAMPLING_RATIO,
    MEMORY_FORMAT,
    *bad_values("orientations", 0, -1, 3, 4097),
    Refusal("orientations", "float", 2.5, TypeError),
]

ROI_ALIGN_ROTATED = [
    *bad_maps("input"),
    *SPATIAL_SCALE,
    *ROTATED,
    Refusal("spatial_scale", "pair", (0.5, 0.25), mentions="rotated"),
]

MULTISCALE_ROI_ALIGN_ROTATED = [
    *PYRAMID,
    *ROTATED,
    Refusal("spatial_scales", "pair", [0.5, 0.25, (0.125, 0.25)], mentions="rotated"),
]


def bad_for_three_axes(argument, bad):
    return [
        Refusal(argument, "two_axes", (2, 2)),
        Refusal(argument, "depth", (bad, 2, 2), mentions=str(bad)),
        Refusal(argument, "width", (2, 2, bad), mentions=str(bad)),
    ]


ROI_ALIGN_3D = [
    *not_floating("input"),
    *bad_boxes(7),
    *SPATIAL_SCALE,
    *[refusal for refusal in OUTPUT_SIZE + SAMPLING_RATIO if refusal.label != "second_axis"],
    *bad_for_three_axes("output_size", 0),
    Refusal("output_size", "too_many_rows", (257, 256, 1), mentions="257"),
    Refusal("output_size", "too_many_bins", (256, 256, 257), mentions="257"),
    *bad_for_three_axes("sampling_ratio", 1025),
    *bad_for_three_axes("spatial_scale", -1),
    Refusal("input", "4d", lambda input: input[0], mentions="4"),
    Refusal("input", "6d", lambda input: input[None], mentions="6"),
    Refusal("input", "no_depth", lambda input: input[:, :, :0], mentions="0"),
    Refusal("input", "no_height", lambda input: input[..., :0, :], mentions="0"),
    Refusal("input", "no_width", lambda input: input[..., :0], mentions="0"),
    Refusal("memory_format", "channels_last", torch.channels_last),
]

PLACEMENT = [
    *bad_per_axis("stride", 0, -1, 2**30 + 1),
    *bad_per_axis("dilation", 0, -1, 2**30 + 1),
    *bad_per_axis("padding", -1, 2**30 + 1),
    *bad_values("padding", "full"),
]

KERNEL = [*bad_per_axis("kernel_size", 0, -1), *bad_values("kernel_size", 14, 2**62)]


def bad_rank(argument, *ranks):
    return [
        Refusal(argument, "none", None, TypeError),
        Refusal(argument, "sparse", on_every_tensor(torch.Tensor.to_sparse), TypeError, "sparse"),
        *[
            Refusal(argument, f"{rank}d", on_every_tensor(lambda good, rank=rank: good.new_zeros([4] * rank)))
            for rank in ranks
        ],
    ]


TRANSPOSE = [*PLACEMENT, *bad_values("reduce", "max"), *bad_values("output_size", -1)]

PADDING_MODE = [*bad_values("padding_mode", "mirror"), Refusal("padding_mode", "int", 1, TypeError)]

IMAGES2NEIBS = [
    *PLACEMENT,
    *KERNEL,
    *PADDING_MODE,
    *bad_rank("input", 3, 6),
    Refusal("input", "packed_by_three", lambda input: input.new_zeros(2, 11, 1, 13, 3), mentions="4"),
]
SLIDING_WINDOW = [*PLACEMENT, *KERNEL, *PADDING_MODE, *bad_rank("input", 2, 6)]
UNFOLD = [*PLACEMENT, *KERNEL, *PADDING_MODE, *bad_rank("input", 2, 5)]
SLIDING_WINDOW_TRANSPOSE = [
    *TRANSPOSE,
    *bad_rank("windows", 2, 5, 10),
    Refusal("windows", "too_few", lambda windows: windows[:, :, 1:], mentions="5"),
    Refusal("output_size", "three_axes", (11, 13, 2)),
]
FOLD = [
    *TRANSPOSE,
    *KERNEL[:-2],
    *bad_rank("input", 1, 4),
    Refusal("input", "too_few_windows", lambda input: input[:, :, 1:], mentions="89"),
    Refusal("input", "rows_not_a_multiple_of_the_kernel", lambda input: input[:, 1:], mentions="23"),
]

ROI_SCORE_POOL = [
    *not_floating("inputs"),
    *bad_list("inputs"),
    *bad_rank("inputs", 1, 5)[1:],
    *bad_values("num_classes", 0, -1),
    Refusal("num_classes", "float", 2.5, TypeError),
]

ROI_SCORE_RESHAPE = [
    *BOXES,
    *bad_rank("scores", 1, 3),
    *bad_values("num_images", -1),
    *bad_values("max_boxes", -2),
    Refusal("scores", "too_few_rows", lambda scores: scores[:7], mentions="7"),
    Refusal("max_boxes", "float", 2.5, TypeError),
    Refusal("fill_value", "text", "-inf", TypeError),
]


def bad_plain_boxes(argument):
    """For boxes with no image column."""
    return [
        Refusal(argument, "an_axis_fewer", lambda boxes: boxes[0]),
        Refusal(argument, "an_axis_more", lambda boxes: boxes[None]),
        Refusal(argument, "three_columns", lambda boxes: boxes[..., :3], mentions="3"),
        Refusal(argument, "six_columns", lambda boxes: boxes[..., [0, 1, 2, 3, 0, 1]], mentions="6"),
        Refusal(argument, "bool", torch.Tensor.bool, TypeError, "[Bb]ool"),
        Refusal(argument, "complex", torch.Tensor.cfloat, TypeError, "(?i:complex)"),
        Refusal(argument, "sparse", torch.Tensor.to_sparse, TypeError, "sparse"),
        Refusal(argument, "none", None, TypeError),
        Refusal(argument, "nested_lists", torch.Tensor.tolist, TypeError),
    ]


def bad_for_each_box(argument):
    return [
        Refusal(argument, "too_few", lambda values: values[..., :7], mentions="7"),
        Refusal(argument, "a_column", lambda values: values[..., None]),
        Refusal(argument, "device", on_another_device, mentions="cpu"),
        Refusal(argument, "list", torch.Tensor.tolist, TypeError),
    ]


def bad_threshold(argument):
    return [Refusal(argument, "nan", math.nan, mentions="nan|NaN"), Refusal(argument, "text", "half", TypeError)]


ANGLES = [
    *(Refusal(argument, "text", "yes", TypeError) for argument in ("rotated", "degrees", "clockwise")),
    Refusal("rotated", "four_columns", True),
]

NMS = [
    *bad_plain_boxes("boxes"),
    *not_floating("scores"),
    *bad_for_each_box("scores"),
    *bad_for_each_box("groups"),
    Refusal("groups", "float", torch.Tensor.float, TypeError, "float32|Float"),
    *bad_threshold("iou_threshold"),
    *bad_values("iou_threshold", -0.5),
    *bad_threshold("score_threshold"),
    *bad_values("max_kept", -1),
    Refusal("max_kept", "float", 2.5, TypeError),
    *ANGLES,
]

PADDED_NMS = [
    *NMS,
    *bad_values("max_kept", 2**28 + 1),
    *[Refusal(argument, "too_few_images", lambda values: values[:1]) for argument in ("scores", "groups")],
]

SOFT_NMS = [
    *(refusal for refusal in NMS if refusal.argument != "score_threshold"),
    *bad_values("method", "hard"),
    *bad_values("sigma", 0, -0.5, math.inf),
    *bad_threshold("min_score"),
    *bad_values("min_score", -0.5),
]

BOX_IOU = [
    *bad_plain_boxes("boxes1"),
    *bad_plain_boxes("boxes2"),
    Refusal("boxes2", "rotated_beside_upright", lambda boxes: boxes[:, [0, 1, 2, 3, 0]], mentions="5"),
    Refusal("boxes2", "device", on_another_device, mentions="cpu"),
    *bad_values("mode", "giou"),
    Refusal("mode", "number", 1, TypeError),
    Refusal("aligned", "other_counts", True, mentions="9"),
    *ANGLES,
]

ONE_BOX_FOR_EACH = [
    *bad_plain_boxes("boxes"),
    Refusal("boxes", "with_an_image_column", lambda boxes: boxes[:, [0, 0, 1, 2, 3]], mentions="5"),
    Refusal("boxes", "too_few_rows", lambda boxes: boxes[:7], mentions="7"),
    Refusal("boxes", "device", on_another_device, mentions="cpu"),
]

DECODE_KEYPOINTS = [
    *not_floating("heatmaps"),
    *bad_rank("heatmaps", 3, 5),
    Refusal("heatmaps", "no_height", lambda maps: maps[:, :, :0], mentions="0"),
    Refusal("heatmaps", "too_wide", lambda maps: maps[..., :1].expand(-1, -1, -1, 4097), mentions="4097"),
    *ONE_BOX_FOR_EACH,
]

PASTE_MASKS = [
    *not_floating("masks"),
    *bad_rank("masks", 2, 5)[1:],
    Refusal("masks", "no_height", lambda masks: masks[:, :, :0], mentions="0"),
    Refusal("masks", "too_wide", lambda masks: masks[..., :1].expand(-1, -1, -1, 4097), mentions="4097"),
    *ONE_BOX_FOR_EACH,
    *bad_per_axis("image_size", -1, 2**24 + 1),
    *bad_values("convention", "mmcv"),
    Refusal("threshold", "text", "half", TypeError),
]
