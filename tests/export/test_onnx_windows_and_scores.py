"""The window and score operators in onnxruntime and OpenVINO, on other sizes than they were exported with."""

import math

import pytest
import torch
from harness.checks import assert_close, assert_identical
from harness.inputs import exact_boxes, exact_values
from onnx_export import Cases, dynamic, export, exports

import roi_ops

pytestmark = exports

SETTINGS = {"padding": (1, 2), "stride": (2, 1), "dilation": (1, 2)}
SAME = {"padding": "same", "stride": 3}
UNEVEN = {"padding": ((2, 0), (1, 3)), "stride": (1, 2)}


def packed(input):
    return torch.stack([input, 2 * input, -input, input + 1], 4).transpose(1, 2)


def volume(input):
    return torch.stack([input, 2 * input, -input], 2)


def refolded(input, kernel_size, reduce="sum", **settings):
    columns = roi_ops.unfold(input, kernel_size, **settings)
    return roi_ops.fold(columns, input.shape[-len(kernel_size) :], kernel_size, reduce=reduce, **settings)


def blended(input, reduce, **settings):
    """The weight has a row of zeros, which leaves some pixels with none."""
    weight = torch.tensor([[0, 0], [0.5, 1], [2, 0.25]])
    windows = roi_ops.images2neibs(input, (3, 2), **settings)
    size = input.shape[1:4:2] if input.dim() == 5 else input.shape[2:]
    return roi_ops.sliding_window_transpose(windows * windows, size, reduce=reduce, weight=weight, **settings)


def added_back(input, reduce="sum", **settings):
    windows = roi_ops.sliding_window(input, 2, **settings)
    return roi_ops.sliding_window_transpose(windows, input.shape[2:], reduce=reduce, **settings)


WINDOWS = {
    "unfold": roi_ops.Unfold((3, 2), **SETTINGS),
    "unfold same": roi_ops.Unfold(4, **SAME),
    "unfold unbatched": lambda input: roi_ops.unfold(input[0], 2),
    "unfold volume": lambda input: roi_ops.unfold(volume(input), 2, stride=2),
    "sliding_window": roi_ops.SlidingWindow((3, 2), **SETTINGS),
    "sliding_window line": lambda input: roi_ops.sliding_window(input[:, :, 0], 3, **SAME),
    "images2neibs": roi_ops.Images2Neibs(2, padding="valid"),
    "images2neibs packed": lambda input: roi_ops.images2neibs(packed(input), (3, 2), **SETTINGS),
    "fold": lambda input: refolded(input, (3, 2), **SETTINGS),
    "fold mean": lambda input: refolded(input, (3, 2), "mean", **SETTINGS),
    "fold mean with gaps": lambda input: refolded(input, (2, 2), "mean", **SAME),
    "reflect": roi_ops.Unfold(3, **UNEVEN, padding_mode="reflect"),
    "replicate": roi_ops.SlidingWindow(4, **SAME, padding_mode="replicate"),
    "circular": roi_ops.Images2Neibs(3, **UNEVEN, padding_mode="circular"),
    "weighted mean": lambda input: blended(input, "mean", **SAME),
    "weighted sum packed": lambda input: blended(packed(input), "sum", **UNEVEN),
    "weighted fold": lambda input: roi_ops.fold(
        roi_ops.unfold(input, 3, **UNEVEN) ** 2, (9, 13), 3, **UNEVEN, reduce="mean", weight=input[0, 0, :3, :3].abs()
    ),
    "transpose volume": lambda input: added_back(volume(input), "mean", padding=1),
    "transpose packed": lambda input: roi_ops.sliding_window_transpose(
        roi_ops.images2neibs(packed(input), (3, 2), **SETTINGS), input.shape[2:], reduce="mean", **SETTINGS
    ),
}


def test_windows():
    input = exact_values(2, 3, 9, 13)
    cases = Cases(WINDOWS, [input], None)
    cases.check(assert_close, input)
    cases.in_openvino().check(assert_close, input)


def test_windows_of_any_size():
    names = ("unfold same", "sliding_window", "fold mean", "reflect", "replicate", "circular", "weighted mean")
    functions = {name: WINDOWS[name] for name in names}
    functions["long stride"] = roi_ops.Unfold(1, stride=(1, 41))  # in float32, 41 * (1 / 41) < 1
    cases = Cases(functions, [exact_values(2, 3, 14, 97)], [dynamic(0, 2, 3)])
    for runtime in (cases, cases.in_openvino()):
        for shape in [(3, 3, 9, 42), (1, 3, 7, 6)]:
            runtime.check(assert_close, exact_values(*shape))


def test_windows_of_other_dtypes():
    def case(dtype):
        return lambda input: refolded(input.to(dtype), (3, 2), **SETTINGS)

    dtypes = [torch.bool, torch.uint8, torch.int32, torch.int64, torch.float16, torch.float64]
    input = (exact_values(2, 3, 7, 9) * 64).clamp(min=0)
    Cases({str(dtype): case(dtype) for dtype in dtypes}, [input], None).check(assert_identical, input)


def test_long_sums_do_not_drift():
    functions = {
        "fold": lambda columns: roi_ops.fold(columns, (1, 2047), (1, 1024), reduce="mean"),
        "scores": lambda columns: roi_ops.roi_score_pool([columns.view(1, 1, -1, 1)], 1) / 2**20,
    }
    columns = torch.full((1, 1024, 1024), 0.7)
    for name, actual in Cases(functions, [columns], None).exported(columns).items():
        assert_close(actual, torch.full_like(actual, 0.7), name)


def test_complex_windows_are_refused():
    with pytest.raises(torch.onnx.OnnxExporterError, match=r"complex64 tensor cannot be exported to ONNX"):
        export(roi_ops.Unfold(2), [torch.ones(1, 1, 3, 3, dtype=torch.complex64)])


def scores_and_boxes(count):
    boxes = exact_boxes(count, 3, (9, 9), 1, 1)
    boxes[2::5, 0] = -1
    return exact_values(count, 5), boxes


@pytest.fixture(scope="module")
def score_cases():
    def pooled(scores, boxes):
        tables = roi_ops.roi_score_reshape(scores, boxes, 3, 8)
        return roi_ops.roi_score_pool([tables, tables[:, :2, :, 0], tables[:, :, 0, 0]], 3)

    functions = {
        "given room": roi_ops.RoIScoreReshape(3, 8),
        "counted room": roi_ops.RoIScoreReshape(3),
        "filled": roi_ops.RoIScoreReshape(3, 8, fill_value=-math.inf),
        "pool": pooled,
        "pool counted room": lambda scores, boxes: roi_ops.RoIScorePool(5)(roi_ops.roi_score_reshape(scores, boxes, 3)),
    }
    return Cases(functions, scores_and_boxes(7), [dynamic(0), dynamic(0)])


@pytest.mark.parametrize("count", [0, 1, 20])
def test_scores(score_cases, count):
    score_cases.check(assert_identical, *scores_and_boxes(count))


def test_scores_in_openvino(score_cases):
    score_cases.in_openvino().check(assert_identical, *scores_and_boxes(20))


@pytest.mark.parametrize("image", [3, math.nan, -7, 1, -1])
def test_scores_with_a_bad_image_or_no_room_are_nan(score_cases, image):
    scores, boxes = scores_and_boxes(9)
    boxes[:, 0] = torch.tensor([image, *[1] * 8])
    expected = roi_ops.roi_score_reshape(scores[1:], boxes[1:], 3, 8) * (1 if image == -1 else math.nan)
    assert_identical(score_cases.exported(scores, boxes)["given room"], expected)
