"""Which kernel serves a call, as ROI_OPS_LOG prints it. Every variant has a row, and each row meets the reference,
also with any other variant that ROI_OPS_FORCE accepts for it."""

import re
from pathlib import Path

import pytest
import torch
from harness import samples
from harness.calls import Call, as_function_of, incoming_gradient
from harness.checks import assert_close, assert_results_close
from harness.inputs import channels_last, exact_values

pytestmark = pytest.mark.kernels

LINE = re.compile(r"roi_ops: (\w+) (\w+) (cpu|cuda) (\S+): \w.+")
ROOT = Path(__file__).parents[2]
POOLING = ("forward", "backward", "box_gradient", "box_tangent")


class Row:
    """`cpu` and `cuda` hold a variant for each of `directions`. `schedule` is that of the backward pass on CUDA."""

    def __init__(self, call, cpu, cuda, directions=POOLING, dtype=torch.float32, schedule="sorted"):
        self.call = call.to("cpu", dtype)
        self.variants = {
            device: {f"{direction} {device} {name}" for direction, name in zip(directions, names.split(), strict=False)}
            for device, names in {"cpu": cpu, "cuda": cuda}.items()
        }
        if "backward" in directions and schedule:
            self.variants["cuda"].add(f"schedule cuda {schedule}")


def few(sample, **options):
    return sample(channels=3, count=40, **options)


def many(sample, **options):
    return sample(channels=72, count=40, **options)


def last(call):
    return call.map_features(channels_last)


def large(sample, **options):
    return sample(images=1, channels=3, count=3, size=(400, 700), **options).with_fixed_boxes()


def rotated(call, cuda):
    """In float64, since rounding can move a rotated sample across a pixel, where its derivative jumps."""
    return Row(call, PANELS, cuda, dtype=torch.float64)


def windows(cpu, cuda, size, **options):
    return Row(samples.windows("unfold", size=size, **options), cpu, cuda, ("unfold", "fold"))


def scores(length, cuda):
    return Row(
        Call("roi_score_pool", {"inputs": [exact_values(2, 3, length)]}, {"num_classes": 3}), "rows", cuda, ["sum"]
    )


PANELS, IN_PLACE = "panels tiles panels panels", "in_place tiles in_place in_place"
ADAPTIVE, MAX = {"sampling_ratio": -1}, {"mode": "max"}

ROWS = {
    "one channel": Row(
        samples.roi_align(channels=1),
        "gathered tiles panels panels",
        "average/one_channel average/few_channels table/strided elements",
        schedule="direct",
    ),
    "few channels": Row(
        few(samples.roi_align, **ADAPTIVE),
        PANELS,
        "average/strided average/few_channels direct/strided elements",
    ),
    "16 channels last": Row(
        last(samples.roi_align(channels=16, count=40)),
        IN_PLACE,
        "average/packed average/narrow table/packed elements",
    ),
    "one box": Row(
        samples.roi_align(channels=64, count=1),
        PANELS,
        "average/strided average/narrow table/strided elements",
        schedule="direct",
    ),
    "many channels": Row(
        many(samples.roi_align, **ADAPTIVE), PANELS, "average/packed average/wide direct/packed elements"
    ),
    "many channels of bfloat16": Row(
        many(samples.roi_align, output_size=7).with_fixed_boxes(),
        "panels tiles",
        "average/packed average/staged",
        dtype=torch.bfloat16,
    ),
    "many bins, channels last": Row(
        last(samples.roi_align(channels=72, count=40, output_size=8)).with_fixed_boxes(),
        "in_place tiles",
        "average/packed average/staged",
    ),
    "max, many bins": Row(
        many(samples.roi_align, output_size=7, **MAX).with_fixed_boxes(), "panels tiles", "max/packed max/staged"
    ),
    "a large result": Row(
        samples.roi_align(channels=72, count=150, output_size=14).with_fixed_boxes(),
        "panels tiles",
        "along_rows average/staged",
    ),
    "many channels of bfloat16, last": Row(
        last(many(samples.roi_align)).with_fixed_boxes(),
        "in_place tiles",
        "average/packed average/tensor_core",
        dtype=torch.bfloat16,
    ),
    "a large map": Row(
        large(samples.roi_align), "gathered tiles", "average/strided average/separable", schedule="direct"
    ),
    "large bins": Row(
        large(samples.roi_align, **ADAPTIVE), "gathered tiles", "large_bins average/separable", schedule="direct"
    ),
    "roi_pool, large map": Row(
        large(samples.roi_pool), "gathered argmax", "pixel_max/strided pixel_max/separable", schedule="direct"
    ),
    "precise, large map": Row(
        large(samples.precise_roi_pool), "gathered tiles", "large_bins pixel_average/separable", schedule="direct"
    ),
    "many images": Row(
        few(samples.roi_align, images=600, size=(5, 6)).with_fixed_boxes(),
        "panels tiles",
        "average/strided average/few_channels",
        schedule="binned",
    ),
    "many tiles": Row(
        last(samples.roi_align(images=1, channels=254, count=40, size=(360, 370))).with_fixed_boxes(),
        "in_place tiles",
        "average/strided average/wide/paired_slices",
    ),
    "max": Row(few(samples.roi_align, **MAX), PANELS, "max/strided max/few_channels table/strided elements"),
    "max adaptive": Row(
        few(samples.roi_align, **MAX, **ADAPTIVE), PANELS, "max/strided max/few_channels direct/strided elements"
    ),
    "max, many channels": Row(many(samples.roi_align, **MAX), PANELS, "max/packed max/wide table/packed elements"),
    "max adaptive, many channels": Row(
        last(many(samples.roi_align, **MAX, **ADAPTIVE)), IN_PLACE, "max/packed max/wide direct/packed elements"
    ),
    "rotated": rotated(
        few(samples.roi_align_rotated), "rotated/strided rotated_or_3d/few_channels table/strided elements"
    ),
    "rotated adaptive": rotated(
        few(samples.roi_align_rotated, **ADAPTIVE),
        "rotated/strided rotated_or_3d/few_channels direct/strided elements",
    ),
    "rotated, many channels": rotated(
        many(samples.roi_align_rotated), "rotated/packed rotated_or_3d/wide table/packed elements"
    ),
    "rotated adaptive, many channels": rotated(
        many(samples.roi_align_rotated, **ADAPTIVE), "rotated/packed rotated_or_3d/wide direct/packed elements"
    ),
    "orientations": Row(
        samples.roi_align_rotated(channels=1, count=40, orientations=3),
        f"{PANELS} shifts rows",
        "rotated/strided rotated_or_3d/few_channels table/strided elements shifts thread",
        (*POOLING, "turn", "sum"),
        torch.float64,
    ),
    "curves": Row(
        many(samples.bezier_align),
        "columns panels tiles",
        "columns general_average/packed average/wide",
        ("curves", *POOLING),
        schedule="binned",
    ),
    "3d": Row(
        few(samples.roi_align_3d), PANELS, "general_average/strided rotated_or_3d/few_channels direct/strided elements"
    ),
    "3d, many channels": Row(
        many(samples.roi_align_3d), PANELS, "general_average/packed rotated_or_3d/wide direct/packed elements"
    ),
    "precise": Row(
        few(samples.precise_roi_pool),
        PANELS,
        "general_average/strided pixel_average/few_channels direct/strided elements",
    ),
    "precise, many channels": Row(
        many(samples.precise_roi_pool, output_size=6),
        PANELS,
        "general_average/packed pixel_average/staged direct/packed elements",
    ),
    "deformable": Row(
        many(samples.deform_roi_pool),
        PANELS,
        "general_average/packed average/wide merged/packed elements",
        schedule="binned",
    ),
    "deformable, few channels": Row(
        few(samples.deform_roi_pool),
        PANELS,
        "general_average/strided average/few_channels merged/strided elements",
        schedule="binned",
    ),
    "roi_pool": Row(few(samples.roi_pool), "panels argmax", "pixel_max/strided pixel_max/few_channels"),
    "roi_pool, many channels": Row(
        many(samples.roi_pool), "panels tiles", "pixel_max/packed pixel_max/fixed_point", schedule=None
    ),
    "roi_pool, many channels last": Row(
        last(many(samples.roi_pool)), "in_place tiles", "pixel_max/packed pixel_max/wide"
    ),
    "roi_pool, many planes": Row(
        samples.roi_pool(channels=198, count=40), "panels tiles", "shared_max pixel_max/fixed_point", schedule=None
    ),
    "ps_roi_align": Row(few(samples.ps_roi_align), PANELS, "shared_planes average/few_channels table/strided elements"),
    "ps_roi_align, channels last": Row(
        last(few(samples.ps_roi_align, output_size=4)),
        "copied_panels copied_tiles copied_panels copied_panels",
        "general_average/strided average/few_channels table/strided elements",
    ),
    "ps_roi_align, large and channels last": Row(
        last(samples.ps_roi_align(channels=16, count=80, size=(23, 25), output_size=4)).with_fixed_boxes(),
        "copied_panels copied_tiles",
        "copied_planes/shared_planes average/copied_planes/narrow",
    ),
    "ps_roi_pool": Row(few(samples.ps_roi_pool), "panels tiles", "shared_pixel_planes pixel_average/few_channels"),
    "ps_roi_pool, 8 channels": Row(
        samples.ps_roi_pool(channels=8, count=40), "panels tiles", "shared_pixel_planes pixel_average/narrow"
    ),
    "overlapping windows": windows("lines lines", "int32_2d/planes int32_2d/planes", (10, 10), kernel_size=3),
    "patches": windows("table table", "int32_2d/planes int32_2d/planes", (9, 9), channels=8, kernel_size=3, stride=3),
    "overlapping cubes": windows("lines lines", "int32_3d/planes int32_3d/planes", (3, 5, 5), kernel_size=2),
    "many windows": windows("lines lines", "int32_2d/taps int32_2d/planes", (19, 22), kernel_size=3, padding=1),
    "many planes": windows(
        "lines taps", "int32_2d/taps int32_2d/planes", (19, 22), channels=8, kernel_size=3, padding=1
    ),
    "a huge stride": windows("lines lines", "int64/planes int64/planes", (5, 5), kernel_size=3, stride=2**30),
    "long sums": windows("lines float64_lines", "int32_2d/planes int64/float64", (36, 36), channels=1, kernel_size=17),
    "a mean of windows": Row(
        samples.transposed_windows("unfold", "mean", size=(10, 10), kernel_size=3),
        "lines lines lines",
        "int32_2d/planes int32_2d int32_2d/planes",
        ("fold", "normalize", "unfold"),
    ),
    "scores of many classes": Row(
        Call("roi_score_pool", {"inputs": [exact_values(2, 60)]}, {"num_classes": 20}), "classes", "classes", ["sum"]
    ),
    "short sums": scores(20, "thread"),
    "sums of 200": scores(200, "quarter_warp"),
    "sums of 600": scores(600, "warp"),
    "long sums of scores": scores(2000, "block"),
    "suppression": Row(samples.nms(count=90), "grid", "counted", ["nms"]),
    "suppression by float64 scores": Row(samples.padded_nms(count=90), "grid", "radix", ["nms"], torch.float64),
    "suppression in a batch": Row(
        samples.padded_nms(images=70, count=1100, max_kept=1100), "grid", "counted/grid", ["nms"]
    ),
    "soft suppression": Row(samples.soft_nms(count=90), "groups", "groups", ["soft_nms"]),
    "pairs of boxes": Row(samples.box_iou(), "pairwise", "pairwise", ["iou"]),
    "aligned boxes": Row(samples.box_iou(aligned=True), "aligned", "aligned", ["iou"]),
    "keypoints": Row(samples.decode_keypoints(), "columns", "columns", ["keypoints"]),
    "pasting": Row(samples.paste_masks(), "tiles rows", "tiles rows", ["paste", "paste_backward"]),
}

each_row = pytest.mark.parametrize("row", ROWS.values(), ids=ROWS)


def run_every_direction(call):
    """The results, and for a call that has one, the product of its box or offset tangent with the incoming gradient."""
    results = call.results()
    if len(call.leaves) <= len(call.features):
        return results, None
    function, (parameter,) = as_function_of(call, call.differentiable_names[-1:])
    tangent = torch.func.jvp(function, (parameter,), (torch.ones_like(parameter),))[1]
    return results, tangent.double() * incoming_gradient(tangent)


def logged_variants(capfd):
    lines = [line for line in capfd.readouterr().err.splitlines() if line.startswith("roi_ops")]
    return {" ".join(LINE.fullmatch(line).groups()[1:]) for line in lines}


@each_row
def test_the_variants_of_a_call_give_the_reference(row, device, monkeypatch, capfd):
    monkeypatch.setenv("ROI_OPS_LOG", "1")
    results, products = run_every_direction(row.call.to(device))
    assert logged_variants(capfd) == row.variants[device]
    expected = row.call.expected()
    assert_results_close(results, expected)
    if products is not None:
        scale = products.abs().sum().cpu()
        assert_close((products.sum().cpu() / scale).float(), expected[-1].sum() / scale, "tangent")


@each_row
def test_the_variants_that_cuda_would_run(row, monkeypatch, capfd):
    monkeypatch.setenv("ROI_OPS_LOG", "cuda")
    run_every_direction(row.call)
    assert logged_variants(capfd) == row.variants["cuda"]


def names_in(variants):
    """{(direction, name)}, with a pair for each part of a variant."""
    parts = (variant.replace("schedule", "backward").split() for variant in variants)
    return {(direction, name) for direction, _, names in parts for name in names.split("/")}


PINNED = {
    device: names_in(variant for row in ROWS.values() for variant in row.variants[device]) for device in ("cpu", "cuda")
}


@each_row
def test_any_variant_that_can_be_forced_gives_the_reference(row, device, monkeypatch):
    expected, own = row.call.expected(), names_in(row.variants[device])
    call, accepted = row.call.to(device), set()
    for direction, name in sorted(PINNED[device]):
        if direction in dict(own):
            monkeypatch.setenv("ROI_OPS_FORCE", f"{direction}:{name}")
            try:
                results = call.results()
            except ValueError as refusal:
                if "no valid variant" not in str(refusal):
                    raise
                continue
            accepted.add((direction, name))
            assert_results_close(results, expected, f"{direction}:{name}")
    assert accepted >= own


def test_forced_variants_are_the_ones_that_run(monkeypatch, capfd):
    monkeypatch.setenv("ROI_OPS_LOG", "cuda")
    monkeypatch.setenv("ROI_OPS_FORCE", "forward:general_average/strided,backward:narrow/binned")
    many(samples.roi_align).with_fixed_boxes().results()
    expected = {"forward cuda general_average/strided", "backward cuda average/narrow", "schedule cuda binned"}
    assert logged_variants(capfd) == expected


@pytest.mark.parametrize("setting", ["forward:max", "forward:panel", "panels"])
def test_a_variant_that_cannot_be_forced_is_refused(setting, monkeypatch):
    monkeypatch.setenv("ROI_OPS_FORCE", setting)
    with pytest.raises(ValueError, match="ROI_OPS_FORCE"):
        samples.roi_align().forward()


def variants_in_the_planners():
    sources = [*ROOT.glob("csrc/*/plan.cpp"), *ROOT.glob("csrc/*/plan/*.cpp")]
    return {name for source in sources for name in re.findall(r'"(\w+)"', source.read_text())} - {"schedule"}


def test_every_variant_has_a_row():
    assert {name for pairs in PINNED.values() for _, name in pairs} == variants_in_the_planners()


def test_every_variant_is_in_the_manual():
    page = (ROOT / "docs/kernels.md").read_text()
    assert {name for name in variants_in_the_planners() if f"`{name}`" not in page} == set()


@pytest.mark.parametrize("name", ["roi_align", "deform_ps_roi_pool", "roi_score_pool", "roi_score_reshape"])
def test_a_call_prints_one_line_and_only_if_asked(name, device, monkeypatch, capfd):
    call = getattr(samples, name)().to(device)
    for setting in ("", "0", "1"):
        monkeypatch.setenv("ROI_OPS_LOG", setting)
        call.forward()
    (line,) = capfd.readouterr().err.splitlines()
    assert LINE.fullmatch(line).group(1, 3) == (name, device)
