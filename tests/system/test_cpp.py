"""C++ programs build with the documented flags, and run the operators with no Python in the process."""

import json
import os
import re
import shlex
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from harness.checks import assert_identical
from scripting import script

import roi_ops
from roi_ops.compat.torchvision import RoIAlign

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
COMPILER = shlex.split(os.environ.get("CXX", "c++"))


def succeed(command, **options):
    run = subprocess.run(command, capture_output=True, text=True, **options)
    assert run.returncode == 0, run.stderr
    return run


@pytest.fixture(scope="module")
def flags():
    command = [sys.executable, "-m", "roi_ops", "--cflags", "--libs"]
    return shlex.split(succeed(command).stdout)


def build(source, flags, folder):
    succeed([*COMPILER, ROOT / source, "-o", folder / "program", "-Wl,--as-needed", *flags])
    return folder / "program"


def output_without_python(*command):
    # The loader names each library that it starts, those that are opened later too.
    run = succeed(command, env=os.environ | {"LD_DEBUG": "files"})
    loaded = {Path(path).name for path in re.findall(r"calling init: (.+)", run.stderr)}
    assert {"libroi_ops.so", "libtorch_cpu.so"} <= loaded
    assert not [name for name in loaded if "python" in name]
    return run.stdout


def test_the_example_pools_and_differentiates(flags, tmp_path):
    lines = output_without_python(build("examples/roi_align.cpp", flags, tmp_path)).splitlines()
    printed = {name: [float(value) for value in values] for name, *values in map(str.split, lines)}
    inside = [0, 0.25, 0.25, 0.25, 0.25, 0]
    assert printed == {"pooled:": [10.5, 12.5, 22.5, 24.5], "gradient:": [0] * 6 + inside * 4 + [0] * 6}


@pytest.fixture(scope="module")
def header_results(flags, tmp_path_factory):
    # Last, the library is under --as-needed, so that only the header keeps it.
    unprotected = sorted(flags, key=lambda flag: flag == "-lroi_ops")
    program = build("tests/cpp/header_calls.cpp", unprotected, tmp_path_factory.mktemp("header"))
    lines = (line.partition(" ") for line in output_without_python(program).splitlines())
    return {name: json.loads(result) for name, _, result in lines}


def python_results():
    maps = [(torch.arange(2.0 * side * side).double() ** 2 % 31).view(1, 2, side, side) for side in (40, 20)]
    maps = [map.contiguous(memory_format=torch.channels_last).requires_grad_() for map in maps]
    rows = torch.tensor([[0, -3, 2, 21, 30], [0, 10, 20, 240, 260], [0, 5, 9, 215, 219]]).double()
    scales = [0.125, 0.0625]
    options = {"mode": "max", "convention": "megengine", "memory_format": torch.contiguous_format}
    pooled = roi_ops.multiscale_roi_align(maps, rows, 2, scales)
    pooled.sum().backward()
    return {
        "defaults": roi_ops.roi_align(maps[0], rows, 2),
        "aligned": roi_ops.roi_align(maps[0], rows, (2, 3), 0.125, (3, 1), True),
        "options": roi_ops.roi_align(maps[0], rows, 2, 0.125, 2, offset=0.25, **options),
        "pyramid_defaults": pooled,
        "pyramid_gradient": maps[1].grad,
        "pyramid_options": roi_ops.multiscale_roi_align(
            maps, rows, (3, 2), scales, (1, 2), True, canonical_size=100, canonical_level=3, **options
        ),
        "pyramid_levels": roi_ops.multiscale_roi_align(maps, rows, 2, scales, levels=torch.tensor([1, 0, 1])),
        "by_schema": roi_ops.roi_pool(maps[0], rows, (2, 3), 0.125),
    } | python_other_regions(maps, rows, scales)


def python_other_regions(maps, rows, scales):
    rotated = torch.cat([rows, rows.new_tensor([[0.4], [-2], [50]])], 1)
    curves = (torch.arange(17).double() ** 2 % 37).view(1, 17)
    options = {"sampling_ratio": (3, 1), "aligned": False, "memory_format": torch.contiguous_format}
    pyramid = partial(roi_ops.multiscale_roi_align_rotated, maps, rotated, spatial_scales=scales)
    return {
        "pair_of_bytes": roi_ops.roi_align(maps[0].byte(), rows, 2, (0.125, 0.1), 2, True),
        "pairs": roi_ops.multiscale_roi_align(maps, rows, 2, [(0.125, 0.1), (0.0625, 0.05)], 2, True),
        "rotated_defaults": roi_ops.roi_align_rotated(maps[0], rotated, 2),
        "rotated_options": roi_ops.roi_align_rotated(
            maps[0], rotated, (2, 3), 0.125, degrees=True, orientations=2, **options
        ),
        "rotated_pyramid_defaults": pyramid(2),
        "rotated_pyramid_options": pyramid(
            (2, 3), clockwise=True, canonical_size=100, canonical_level=3, orientations=2, **options
        ),
        "rotated_pyramid_levels": pyramid(2, degrees=True, levels=torch.tensor([1, 0, 1])),
        "bezier_defaults": roi_ops.bezier_align(maps[0], curves, 2),
        "bezier_options": roi_ops.bezier_align(maps[0], curves, (2, 3), (0.5, 0.25), **options),
    }


def python_detections():
    numbers = (torch.arange(60).double() ** 2 % 23).view(12, 5)
    rotated, upright = numbers + torch.tensor([0, 0, 20, 5, 0]), (numbers + torch.tensor([0, 0, 23, 23, 0]))[:, :4]
    scores, groups = torch.arange(12).double() * 5 % 12, torch.arange(12) % 2
    options = {"score_threshold": 2, "degrees": True}
    padded = roi_ops.padded_nms(rotated.view(2, 6, 5), scores.view(2, 6), 0.1, 5, groups=groups.view(2, 6), **options)
    soft = roi_ops.soft_nms(
        rotated, scores, 0.1, method="gaussian", sigma=0.2, min_score=0.5, groups=groups, max_kept=6, degrees=True
    )
    masks = numbers.view(2, 6, 5).clone().requires_grad_()
    pasted = roi_ops.paste_masks(masks, upright[:2], 20)
    pasted.sum().backward()
    keypoints, keypoint_scores = roi_ops.decode_keypoints(numbers.view(2, 2, 3, 5), upright[:2])
    return {
        "keypoints": keypoints,
        "keypoint_scores": keypoint_scores,
        "nms_defaults": roi_ops.nms(upright, scores, 0.3),
        "nms_options": roi_ops.nms(rotated, scores, 0.1, groups=groups, **options),
        "nms_limit": roi_ops.nms(rotated, scores, 0.1, max_kept=4, clockwise=True),
        "padded_defaults": roi_ops.padded_nms(upright.view(2, 6, 4), scores.view(2, 6), 0.3, 5)[0],
        "padded_indices": padded[0],
        "padded_counts": padded[1],
        "soft_defaults": roi_ops.soft_nms(upright, scores)[1],
        "soft_indices": soft[0],
        "soft_scores": soft[1],
        "iou_defaults": roi_ops.box_iou(upright, upright[:3]),
        "iou_options": roi_ops.box_iou(rotated, rotated.roll(1, 0), mode="iof", aligned=True, clockwise=True),
        "iou_rotated": roi_ops.box_iou(rotated, rotated, rotated=True),
        "iou_degrees": roi_ops.box_iou(rotated, rotated, degrees=True),
        "paste_defaults": pasted,
        "paste_gradient": masks.grad,
        "paste_options": roi_ops.paste_masks(masks, upright[:2], (18, 25), convention="torchvision", threshold=9),
    }


def test_the_header_agrees_with_python(header_results):
    for name, expected in (python_results() | python_detections()).items():
        found = header_results[name]
        assert expected.any(), name
        assert_identical(
            torch.tensor(found["values"], dtype=torch.float64).view(found["shape"]), expected.double(), name
        )
        assert tuple(found["strides"]) == expected.stride(), name


@pytest.mark.parametrize(
    ("case", "named"), [("unknown_name", "roi_puddle"), ("too_few", "'indices'"), ("wrong_type", "'spatial_scale'")]
)
def test_a_call_that_does_not_fit_the_schema_is_refused(case, named, header_results):
    assert named in header_results[case]


@pytest.mark.parametrize("name", ["nms", "padded", "iou"])
def test_five_columns_must_be_declared_rotated(name, header_results):
    assert "(x1, y1, x2, y2, score)" in header_results[f"{name}_columns"]


def test_a_scripted_model_runs(flags, tmp_path):
    script(RoIAlign(2, 1.0, 2, aligned=True)).save(tmp_path / "model.pt")
    program = build("tests/cpp/scripted_model.cpp", flags, tmp_path)
    assert float(output_without_python(program, tmp_path / "model.pt")) == 10.5 + 12.5 + 22.5 + 24.5
