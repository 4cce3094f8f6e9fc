"""Scratch memory stays under twice the inputs plus the result, and 32 MB. Tensors are large enough for that to show."""

import math

import pytest
import torch
from harness import samples
from harness.calls import Call, as_function_of
from harness.checks import (
    BYTES_PER_CPU_THREAD,
    CPU_THREADS,
    assert_scratch_is_bounded,
    fast_variants,
    scratch_bound,
)
from harness.devices import on_cuda, thread_count, with_scratch_bytes
from harness.table import for_operators, region_operators
from harness.windows import both_forms, window
from reference.common import per_axis

import roi_ops

pytestmark = pytest.mark.slow


def assert_bounded(sample, device, dtype=torch.bfloat16):
    """Bookkeeping weighs most beside narrow features. Offsets stay float32, or their conversion would come on top."""
    for call, label in fast_variants(sample, device, [dtype]):
        wide = call.map(torch.Tensor.float, ["offsets"]) if "offsets" in call.tensors else call
        if call.options.get("orientations", 1) > 1:  # whose gradient to boxes is bounded in float32
            assert_scratch_is_bounded(wide.to(device, torch.float32), device, label)
            wide = wide.with_fixed_boxes()
        assert_scratch_is_bounded(wide, device, label)


@on_cuda
@region_operators
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_many_channels_on_crowded_tiles(operator, device, dtype):
    """Here the partial sums of split tiles would take more than the copy of the gradient."""
    assert_bounded(operator.sample(channels=256, count=10).with_rows_repeated(1500), device, dtype)


@region_operators
def test_a_large_result(operator, device):
    assert_bounded(operator.sample(channels=32, count=10).with_rows_repeated(1500), device)


@region_operators
def test_many_boxes_with_one_bin(operator, device):
    call = operator.sample(channels=1, count=10, output_size=1)
    assert_bounded(call.with_rows_repeated(30_000), device)


@region_operators
@pytest.mark.parametrize("size", [(1, 2**20), (2**20, 1)], ids=["row", "column"])
def test_a_thin_map(operator, device, size):
    def thin(features):
        return features.new_ones(*features.shape[:2], *[1] * (features.dim() - 4), *size)

    options = {"sampling_ratio": 2} if operator.takes_sampling_ratio else {}
    call = operator.sample(images=1, channels=2, count=40, output_size=1, **options)
    assert_bounded(call.map_features(thin), device)


@for_operators(lambda operator: operator.pools_boxes and not operator.id.startswith("ps_"))
def test_many_bins(operator, device):
    output_size = (2, 600, 600)[-operator.box_form.axes :]
    assert_bounded(operator.sample(channels=1, count=2, output_size=output_size), device)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", ["unfold", "fold"])
@pytest.mark.parametrize("size", [(2048, 2048), (2, 2**21), (2**21, 2)], ids=str)
def test_windows_of_one_large_plane(device, dtype, name, size):
    options = {"kernel_size": 2, "stride": 2}
    input = torch.ones(1, 1, *size)
    if name == "fold":
        input = input.view(1, 4, -1)
        options |= {"output_size": size, "reduce": "mean" if dtype.is_floating_point else "sum"}
    assert_bounded(Call(name, {"input": input}, options), device, dtype)


BLENDS = {
    "tiles": window((1536, 1536), 512, stride=384, padding="same"),
    "patches": window((2048, 2048), 16, stride=16),
    "one_window": window((2048, 2048), 2048),
    "3x3": window((1024, 1024), 3, padding=1),
    "a_long_row": window((2**22,), (4,), stride=4),
    "few_taps_far_apart": window((2**23,), (3,), stride=2**21, dilation=2**21),
}


@both_forms
@pytest.mark.parametrize("geometry", BLENDS)
def test_a_mean_of_one_plane_and_the_derivatives_of_its_weight(device, name, geometry):
    options = dict(BLENDS[geometry])
    size = options.pop("size")
    windows = getattr(roi_ops, name)(torch.ones(1, 1, *size, dtype=torch.bfloat16), **options)
    kernel = per_axis(options["kernel_size"], len(size))
    if name == "sliding_window":
        del options["kernel_size"]
    transpose = "fold" if name == "unfold" else "sliding_window_transpose"
    mean = Call(transpose, {"input" if name == "unfold" else "windows": windows}, options)
    mean = mean.replace(output_size=size, reduce="mean").to(device)
    assert_scratch_is_bounded(mean, device, "no weight")
    blend = Call(mean.name, mean.tensors | {"weight": torch.ones(kernel)}, mean.options).to(device, torch.float32)
    # The contract allows the formulas three copies of the windows and six of the image; the bound counts these twice.
    # The CPU needs them, as malloc seldom reuses an aligned block; CUDA only where windows skip most of the image.
    elements = (3 * windows.numel() + 6 * math.prod(size)) // 2
    copies = [torch.empty(elements, device="meta")] if device == "cpu" or geometry == "few_taps_far_apart" else []
    assert_scratch_is_bounded(blend, device, "a weight", copies)

    function, (weight,) = as_function_of(blend, ["weight"])
    with thread_count(CPU_THREADS):
        torch.func.jvp(torch.sin, (weight,), (weight,))  # which loads modules
        (output, _), scratch = with_scratch_bytes(lambda: torch.func.jvp(function, (weight,), (weight,)), device)
    assert scratch < scratch_bound([output, blend.features[0], weight, *copies], device)


def test_scores_of_many_boxes(device):
    assert_bounded(samples.roi_score_pool(channels=2, count=2**20), device)
    call = samples.roi_score_reshape(images=1, channels=16, count=10).with_rows_repeated(30_000)
    assert_bounded(call.replace(max_boxes=len(call.boxes)), device)


@pytest.mark.parametrize("convention", ["detectron2", "torchvision"])
@pytest.mark.parametrize("image_size", [(2048, 2048), (2, 2**21), (2**21, 2)], ids=str)
def test_a_mask_in_one_large_image(device, convention, image_size):
    call = samples.paste_masks(channels=1, count=1, convention=convention)
    call = call.replace(boxes=torch.tensor([[0, 0, *image_size[::-1]]]), image_size=image_size)
    assert_bounded(call, device)
    assert_bounded(call.replace(threshold=0.5), device)


def test_many_small_masks(device):
    call = samples.paste_masks(channels=1, count=10, size=(2, 2), image_size=(3, 3))
    assert_bounded(call.with_rows_repeated(30_000), device)


@thread_count(CPU_THREADS)
def assert_scratch_under_bytes_a_box(call, device, boxes, bytes_a_box):
    _, scratch = with_scratch_bytes(call.to(device).forward, device)
    assert scratch < boxes * bytes_a_box + (CPU_THREADS if device == "cpu" else 1) * BYTES_PER_CPU_THREAD


@for_operators(lambda operator: "nms" in operator.id)
@pytest.mark.parametrize("count", [5000, 500_000])
def test_suppression_is_linear_in_the_candidates(operator, device, count):
    call = operator.sample(images=1, count=count, max_kept=count)
    if call.name == "soft_nms":  # whose groups must be small
        call = call.replace(groups=torch.arange(count) // 5000, max_kept=20)
    assert_scratch_under_bytes_a_box(call, device, count, 256)


@for_operators(lambda operator: operator.id.startswith("box_io"))
@pytest.mark.parametrize("counts", [(500_000, 12), (12, 500_000)], ids=str)
def test_overlaps_take_nothing_for_a_pair(operator, device, counts):
    call = operator.sample(count=counts[0], channels=counts[1])
    assert_scratch_under_bytes_a_box(call, device, sum(map(len, call.tensors.values())), 64)


@for_operators(lambda operator: operator.id.startswith("box_iou"))
@pytest.mark.parametrize("counts", [(500_000, 12), (3000, 3000)], ids=str)
@thread_count(CPU_THREADS)
def test_the_gradient_of_overlaps_takes_nothing_for_a_pair(operator, device, counts):
    call = operator.sample(count=counts[0], channels=counts[1]).to(device).map(torch.Tensor.requires_grad_)
    total, boxes = call.forward().sum(), list(call.tensors.values())
    _, scratch = with_scratch_bytes(lambda: torch.autograd.grad(total, boxes, retain_graph=True), device)
    assert scratch < 64 * sum(counts) + (CPU_THREADS if device == "cpu" else 1) * BYTES_PER_CPU_THREAD
