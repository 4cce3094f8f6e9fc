"""The region operators in onnxruntime and OpenVINO, on other boxes and maps than they were exported with."""

import math
from functools import partial

import pytest
import torch
from harness.box_forms import as_deep_as_wide, rotated
from harness.checks import assert_close, assert_identical
from harness.inputs import arbitrary_boxes, exact_boxes, exact_values, noise_like
from onnx_export import Cases, OpenVino, Runtime, dynamic, export, exports

import roi_ops

pytestmark = exports

SIZE, PAIR = (2, 3), (0.5, 0.6)
AWKWARD = [
    [-1, 2, 2, 9, 9],
    [-1, math.nan, 0, math.inf, 0],
    [0, 0, 0, 0, 0],
    [1, 7, 5, 7, 5],
    [0, 4, 4, 4.125, 4.25],
    [1.5, 3, 1, 21, 17],
    [1, -9, -7, 45, 37],
    [0, -4, -4, 2, 0],
    [0, 22, 18, 34, 26],
    [1, 90, 90, 120, 110],
    [0, 20, 16, 2, 4],
    [1, 20, 4, 2, 16],
    [1, 2, 16, 20, 4],
    [0, -5, -3, 5, 9],
    [0, 1, 1, 5, math.nan],
    [1, -math.inf, 1, 5, 5],
]


def align(**options):
    return lambda input, boxes: roi_ops.roi_align(input, boxes, SIZE, 0.5, **options)


def pool(scale=0.5, **options):
    return lambda input, boxes: roi_ops.roi_pool(input, boxes, SIZE, scale, **options)


def pool_rotated(angle, **options):
    return lambda input, boxes: roi_ops.roi_align_rotated(
        input, rotated(boxes, boxes[:, 1] * angle), SIZE, 0.5, **options
    )


def pyramid(given_levels=False, scales=(0.25, 0.5, 0.07, 0.5), **options):
    def function(input, boxes):
        maps = [input[:, :, ::2, ::2], input, -input[:, :, ::4, ::4], 2 * input]
        levels = (boxes[:, 1] > 1).int() + 2 * (boxes[:, 2] > 3).int() if given_levels else None
        return roi_ops.multiscale_roi_align(
            maps, boxes, SIZE, scales, canonical_size=12, canonical_level=2, levels=levels, **options
        )

    return function


def layers(input, count, dim=1):
    """More channels, or slices, which all differ."""
    factors = torch.linspace(-1, 1, count).view(count, *[1] * (input.dim() - dim))
    return input.unsqueeze(dim) * factors


def position_sensitive(function, **options):
    return lambda input, boxes: function(layers(input, 4).flatten(1, 2), boxes, SIZE, PAIR, **options)


def offsets_for(boxes, *shape):
    pattern = torch.arange(math.prod(shape)).view(shape) % 5 - 2
    return boxes[:, 1, None, None, None].clamp(-2, 2) * pattern


def deform(input, boxes):
    return roi_ops.deform_roi_pool(input, boxes, offsets_for(boxes, 2, *SIZE), SIZE, PAIR)


def volume(input, boxes):
    return roi_ops.roi_align_3d(layers(input, 5, 2), as_deep_as_wide(boxes), (3, *SIZE), (0.25, 0.5, 0.6), (0, 2, 0))


def rotated_pyramid(input, boxes):
    maps, boxes = [input[:, :, ::2, ::2], input], rotated(boxes, boxes[:, 1] * 0.3)
    return roi_ops.multiscale_roi_align_rotated(
        maps, boxes, SIZE, [0.25, 0.5], 2, canonical_size=12, canonical_level=2, orientations=3
    )


def curves(boxes):
    """The upper and lower edges of the boxes, bent and slanted."""
    bends = torch.tensor([0, 0, 0, 3, -4, -2, 5, 0, 3, 1, 7, -3, 2, 4, -1, 0, 0])
    return boxes[:, [0, 1, 2, 1, 2, 3, 2, 3, 2, 3, 4, 3, 4, 1, 4, 1, 4]] + bends


NATIVE = {
    "aligned": align(sampling_ratio=2, aligned=True),
    "aligned adaptive": align(aligned=True),
    "unaligned adaptive with offset": align(offset=0.3),
    "deform_roi_pool without offsets": lambda input, boxes: roi_ops.deform_roi_pool(input, boxes, None, SIZE, PAIR),
    "pyramid": pyramid(sampling_ratio=2),
    "pyramid of pairs": pyramid(scales=[(0.5, 0.125), (0.4, 0.6), (0.125, 0.03), 0.5]),
    "pyramid with levels": pyramid(given_levels=True, aligned=True),
}
GATHERED = {
    "max rectangular": align(sampling_ratio=(1, 3), aligned=True, mode="max"),
    "half adaptive with offset": align(sampling_ratio=(2, 0), aligned=True, offset=0.3),
    "megengine max pyramid": pyramid(mode="max", convention="megengine"),
}
ROTATED = {
    "rotated adaptive": pool_rotated(0.3),
    "rotated degrees": pool_rotated(17, sampling_ratio=(2, 3), aligned=False, degrees=True, clockwise=True),
    "rotated pyramid": rotated_pyramid,
}
POOLED = {
    "roi_pool": pool(),
    "roi_pool mmcv": pool(PAIR, convention="mmcv"),
    "ps_roi_pool": position_sensitive(roi_ops.ps_roi_pool),
    "precise_roi_pool": lambda input, boxes: roi_ops.precise_roi_pool(input, boxes, SIZE, PAIR),
}
VARIANTS = {
    "ps_roi_align": position_sensitive(roi_ops.ps_roi_align),
    "deform_roi_pool": deform,
    "deform_ps_roi_pool": lambda input, boxes: roi_ops.deform_ps_roi_pool(input, boxes, None, SIZE, PAIR),
    "roi_align_3d": volume,
    "bezier_align": lambda input, boxes: roi_ops.bezier_align(input, curves(boxes), SIZE, PAIR),
}
WITHOUT_ADAPTIVE_GRID = [
    "aligned",
    "pyramid",
    "max rectangular",
    "rotated degrees",
    "rotated pyramid",
    "deform_ps_roi_pool",
    *POOLED,
]


def features(images=2, channels=3, size=(11, 13)):
    return noise_like(torch.empty(images, channels, *size))


def some_boxes(count=40):
    return arbitrary_boxes(count, 2, (22, 26)).float()


@pytest.fixture(
    scope="module",
    params=[NATIVE, GATHERED, ROTATED, POOLED, VARIANTS],
    ids=["native", "gathered", "rotated", "pool", "variants"],
)
def cases(request):
    return Cases(request.param, (features(), some_boxes(5)), [None, dynamic(0)])


def test_onnx_s_roi_align_serves_where_it_is_exact(cases):
    assert cases.runtime.operators.count("RoiAlign") == (16 if cases.functions is NATIVE else 0)


@pytest.mark.parametrize("count", [0, 1, 40])
def test_any_number_of_boxes(cases, count):
    cases.check(assert_close, features(), some_boxes()[:count])


def test_awkward_boxes(cases):
    cases.check(assert_close, features(), torch.tensor(AWKWARD))


def test_each_awkward_box_alone(cases):
    for row in AWKWARD:
        cases.check(assert_close, features(), torch.tensor([row], dtype=torch.float32))


def test_a_negative_map(cases):
    cases.check(assert_close, -1 - features().abs(), torch.tensor(AWKWARD))


def test_a_bad_image_index_gives_nan_in_its_row(cases):
    boxes = some_boxes(7)
    boxes[:6, 0] = torch.tensor([2, -2, -0.5, 1e30, math.nan, math.inf])
    for name, actual in cases.exported(features(), boxes).items():
        assert actual[:6].isnan().all(), name
        assert_close(actual[6:], cases.functions[name](features(), boxes[6:]), name)


def test_a_vast_box_gives_nan_only_with_an_adaptive_grid(cases):
    boxes = torch.tensor([[0, 0, -1e7, 1e7, 1e7], [1, 0, 3, 1e30, 4], [0, 0, 0, 3e38, 3e38], [1, 2, 3, 9, 8]])
    for name, actual in cases.exported(features(), boxes).items():
        expected = cases.functions[name](features(), boxes)
        if name not in WITHOUT_ADAPTIVE_GRID:
            expected[:3] = math.nan
        assert_close(actual, expected, name)


def test_awkward_boxes_in_openvino(cases):
    cases.in_openvino().check(assert_close, features(), torch.cat([torch.tensor(AWKWARD), some_boxes()]))


@pytest.mark.parametrize("axes", [None, [None, dynamic(0)]], ids=["static", "dynamic"])
def test_no_rounding_moves_a_bin_or_a_sample(axes):
    """Whole corners put many edges of bins on a pixel, and many samples on the border, but for one rounding."""

    def upright(input, boxes):
        return roi_ops.roi_align_rotated(input, rotated(boxes, boxes[:, 0]), (7, 3), 0.6, (3, 7))

    functions = {
        "roi_pool": roi_ops.RoIPool((7, 6), 0.3),
        "roi_pool mmcv": roi_ops.RoIPool((7, 3), 0.3, mode="avg", convention="mmcv"),
        "adaptive": roi_ops.RoIAlign(7, 0.6, 0, True, mode="max"),
        "41 samples": roi_ops.RoIAlign((7, 3), 0.6, (41, 1), True),
        "rotated": upright,
    }
    corners = torch.randint(-12, 60, (1000, 2))
    boxes = torch.cat([torch.zeros(1000, 1), corners, corners + torch.randint(64, (1000, 2))], 1)
    arguments = features(1, 1, (40, 44)), boxes
    cases = Cases(functions, arguments, axes)
    cases.check(assert_close, *arguments)
    cases.in_openvino().check(assert_close, *arguments)


def test_a_pixel_of_weight_zero_is_not_read():
    def crop(**options):
        return lambda input, boxes: roi_ops.roi_align(input, boxes, 2, aligned=True, **options)

    functions = {
        "max": crop(sampling_ratio=1, mode="max"),
        "half adaptive": crop(sampling_ratio=(1, 0)),
        "megengine": crop(sampling_ratio=1, convention="megengine"),
        "rotated": lambda input, boxes: roi_ops.roi_align_rotated(input, rotated(boxes, boxes[:, 0]), 2, 1.0, 1),
    }
    input = torch.tensor([-math.inf, math.inf, math.nan]).view(1, 3, 1, 1).repeat(1, 1, 6, 6)
    input[:, :, 1:3, 1:3] = torch.tensor([[5, 6], [math.inf, -math.inf]])
    boxes = torch.tensor([[0.0, 1, 1, 3, 3]])
    cases = Cases(functions, (input, boxes), None)
    expected = input[:, :, 1:3, 1:3]
    for name, actual in cases.exported(input, boxes).items():
        assert_identical(actual, expected, name)
    for name, actual in cases.in_openvino().exported(input, boxes).items():
        # OpenVINO's ReduceMax starts from the lowest finite value.
        assert_identical(actual, expected.clamp(min=torch.finfo().min) if name == "max" else expected, name)


def test_the_mean_of_a_long_gathered_bin_does_not_drift():
    functions = {
        "adaptive": roi_ops.RoIAlign(1, sampling_ratio=(0, 256), aligned=True),
        "fixed": roi_ops.RoIAlign(1, sampling_ratio=(128, 256), aligned=True),
        "roi_pool": roi_ops.RoIPool(1, mode="avg"),
    }
    arguments = torch.full((1, 2, 256, 256), 0.7), torch.tensor([[0.0, 0, 0, 256, 256]])
    for name, actual in Cases(functions, arguments, None).exported(*arguments).items():
        assert_close(actual, torch.full((1, 2, 1, 1), 0.7), name)


def test_max_mode_interpolates():
    arguments = torch.ones(1, 1, 6, 6), torch.tensor([[0.0, 1, 1, 5, 5]])
    module = roi_ops.RoIAlign(1, sampling_ratio=1, aligned=True, mode="max")
    (pooled,) = Runtime(torch.onnx.export(module.eval(), arguments, dynamo=True))(*arguments)
    assert pooled.tolist() == [[[[1]]]]


def test_indices_on_a_map_of_any_size():
    module = roi_ops.RoIAlign((2, 4), 1.0, -1, True, mode="max", return_indices=True)
    runtime = Runtime(export(module, (features(3, 4, (17, 18)), some_boxes(5)), [dynamic(0, 1, 2, 3), dynamic(0)]))
    boxes = torch.cat([exact_boxes(30, 2, (11, 13), (2, 4), -1), torch.tensor(AWKWARD[:4])])
    arguments = exact_values(2, 3, 11, 13).round(), boxes  # with many ties
    for actual, expected in zip(runtime(*arguments), module(*arguments), strict=True):
        assert_identical(actual, expected)


def test_deformable_classes_parts_and_counts_of_any_shape():
    module = roi_ops.DeformPSRoIPool((7, 3), 0.6, sampling_ratio=(3, 2), group_size=2, return_counts=True)
    example = features(3, 24, (17, 18)), some_boxes(5), torch.zeros(5, 6, 4, 5)
    program = export(module, example, [dynamic(0, 2, 3), dynamic(0), dynamic(0, 2, 3)])
    # Whole corners and offsets put many samples on the border, but for one rounding.
    corners = torch.randint(-8, 24, (500, 2))
    whole = torch.cat([torch.ones(500, 1), corners, corners + torch.randint(20, (500, 2))], 1)
    boxes = torch.cat([some_boxes(), torch.tensor(AWKWARD), whole])
    offsets = torch.randint(-3, 4, (len(boxes), 6, 3, 2)).float()
    offsets[:50, 2, 1, 0], offsets[20:70, 5, 0, 1] = math.nan, -math.inf
    for runtime in Runtime(program), OpenVino(program):
        for count in len(boxes), 0:
            arguments = features(2, 24), boxes[:count], offsets[:count]
            for actual, expected in zip(runtime(*arguments), module(*arguments), strict=True):
                assert_close(actual, expected)


def test_no_rounding_moves_a_right_angle_to_another_orientation():
    turn = partial(roi_ops.roi_align_rotated, output_size=1, sampling_ratio=1, orientations=12)
    functions = {
        "radians": lambda input, radians, degrees: turn(input, radians),
        "degrees": lambda input, radians, degrees: turn(input, degrees, degrees=True),
    }
    degrees = torch.cat([15 * torch.arange(-100.0, 100), torch.tensor([-1e-20, 1e6, math.nan, math.inf])])
    input = features(1, 24, (1, 1))
    input[:, 5] = math.inf  # which a weight of 0 must not read
    places = torch.tensor([0, 0.5, 0.5, 1, 1]).expand(len(degrees), -1)
    arguments = (
        input,
        *(torch.column_stack([places, angles]) for angles in (degrees.double().deg2rad().float(), degrees)),
    )
    cases = Cases(functions, arguments, None)
    cases.check(assert_close, *arguments)
    cases.in_openvino().check(assert_close, *arguments)


def test_uint8_and_bool_maps_pool_to_float32():
    functions = {
        "native": lambda frames, masks, boxes: align(sampling_ratio=2)(frames, boxes),
        "samples": lambda frames, masks, boxes: roi_ops.bezier_align(masks, curves(boxes), SIZE, 0.5, 1, False),
        "pixels": lambda frames, masks, boxes: pool()(frames, boxes),
    }
    arguments = torch.randint(256, (2, 3, 11, 13), dtype=torch.uint8), features() > 0, some_boxes()
    cases = Cases(functions, arguments, None)
    cases.check(assert_close, *arguments)
    cases.in_openvino().check(assert_close, *arguments)


def test_a_bad_level_gives_nan_in_its_row():
    module = roi_ops.MultiScaleRoIAlign(SIZE, [0.5, 0.25], 2)
    maps, boxes, levels = [features(), features(size=(6, 7))], some_boxes(5), torch.tensor([1, 0, 9, 2, -1])
    boxes[2, 0] = -1
    (pooled,) = Runtime(export(module, (maps, boxes, levels)))(maps, boxes, levels)
    assert_close(pooled[:3], module(maps, boxes[:3], levels[:3]))
    assert pooled[3:].isnan().all()


def test_boxes_that_the_graph_selects():
    def function(input, boxes):
        boxes = boxes[boxes[:, 1] > 0]
        return pyramid()(input, boxes), pool(mode="avg")(input, boxes)

    runtime = Runtime(export(function, (features(3, 4, (17, 18)), some_boxes(5)), [dynamic(0, 2, 3), dynamic(0)]))
    for actual, expected in zip(
        runtime(features(2, 4), some_boxes()), function(features(2, 4), some_boxes()), strict=True
    ):
        assert_close(actual, expected)


@pytest.mark.parametrize(
    ("dtype", "box_dtype", "gathering"),
    [
        (torch.float64, torch.float64, pool_rotated(17, sampling_ratio=2, degrees=True)),
        (torch.float16, torch.int64, align(sampling_ratio=2, convention="megengine")),
    ],
    ids=["float64", "float16"],
)
def test_other_dtypes(dtype, box_dtype, gathering):
    native = partial(roi_ops.roi_align, output_size=SIZE, spatial_scale=0.3, aligned=True)
    functions = {"native": native, "gathered": gathering}
    input, boxes = noise_like(features().to(dtype)), arbitrary_boxes(20, 2, (22, 26)).to(box_dtype)
    exported = Cases(functions, (input, boxes), None).exported(input, boxes)
    for name, actual in exported.items():
        assert actual.dtype == dtype
        assert_close(actual, functions[name](input.to(torch.promote_types(dtype, torch.float32)), boxes), name)


def test_an_exported_program_is_translated_too():
    module, arguments = roi_ops.RoIAlign(SIZE, 0.5, 2), (features(), some_boxes(5))
    program = torch.export.export(module, arguments, strict=True)
    assert_close(Runtime(torch.onnx.export(program, dynamo=True))(*arguments)[0], module(*arguments))
    targets = [node.target for node in program.run_decompositions().graph.nodes]
    assert torch.ops.roi_ops.roi_align.default in targets


def test_every_operator_is_translated_but_for_the_derivatives():
    defined = {
        schema.name.removeprefix("roi_ops::")
        for schema in torch._C._jit_get_all_schemas()
        if schema.name.startswith("roi_ops::")
    }
    # roi_score_reshape is made of torch's operators and roi_score_slots.
    forward = {name for name in defined if not name.endswith(("_backward", "_tangent"))} - {"roi_score_reshape"}
    assert forward == roi_ops._onnx.TRANSLATIONS.keys()


@pytest.mark.parametrize(
    ("name", "columns"), [("roi_align", 5), ("roi_pool", 5), ("roi_align_rotated", 6), ("bezier_align", 17)]
)
def test_a_dynamic_output_size_is_refused(name, columns):
    def crop(input, boxes):
        return getattr(roi_ops, name)(input, boxes, input.shape[2:])

    with pytest.raises(torch.onnx.OnnxExporterError, match=f"{name} with a dynamic output_size cannot be exported"):
        export(crop, (torch.ones(1, 2, 5, 6), torch.zeros(3, columns)), [dynamic(2, 3), None])
