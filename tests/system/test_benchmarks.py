"""The benchmarks run, refuse to time wrong answers, and report what they measured."""

import json
import re
from dataclasses import replace
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest
import torch
from harness.devices import on_cuda

import roi_ops
from benchmarks import chart, detectors, mask_rcnn, meters, report, workloads
from benchmarks.__main__ import main
from benchmarks.case import Case, Contender, Operator, Setting
from benchmarks.operators import OPERATORS, box_iou, shapes
from benchmarks.operators.roi_align import touched_bytes
from benchmarks.results import WALL_TIME, Cost, Passes, Row, Run
from benchmarks.sweep import SWEEP

TINY_PYRAMID = workloads.Workload(2, 3, workloads.FPN, 16, 3, 2)
TINY_MAP = workloads.Workload(2, 18, (16,), 8, 3, 2)


@pytest.fixture(scope="module")
def cpu_meter():
    return meters.CpuMeter(budget=0)


@pytest.fixture
def bench(tmp_path, monkeypatch, cpu_meter):
    """Runs a command line on the CPU with one repeat, and returns its exit status and its run."""
    monkeypatch.setitem(meters.METERS, "cpu", lambda budget: cpu_meter)
    monkeypatch.setitem(workloads.WORKLOADS, "tiny_pyramid", TINY_PYRAMID)

    def run(command):
        path = tmp_path / "run.json"
        return main(["--device", "cpu", "--json", str(path), *command.split()]), Run.load(path)

    return run


@pytest.fixture
def saved_run(tmp_path):
    row = Row("roi_align", "box_head", "cuda", "float32", "contiguous")
    measured = replace(
        row,
        ours=Cost("roi_ops", Passes(100e-6, 200e-6), Passes(11e-6, 22e-6), scratch_bytes=250),
        peer=Cost("torchvision", Passes(1000e-6, 1100e-6), Passes(33e-6, 44e-6), scratch_bytes=0),
        floor_seconds=Passes(40e-6, 60e-6),
        tensor_bytes=1000,
    )
    no_backward = replace(
        row,
        operator="padded_nms",
        timing=WALL_TIME,
        ours=Cost("roi_ops", Passes(50e-6, None)),
        peer=Cost("torchvision", Passes(600e-6, None)),
        floor_seconds=Passes(2e-6, None),
    )
    rows = [measured, replace(row, workload="c4", error="out of memory"), no_backward]
    Run("make bench", {"torch": "2"}, {}, 2, {"cuda": "Some GPU"}, {"cuda": 4e12}, rows).save(tmp_path / "run.json")
    return str(tmp_path / "run.json")


def test_every_region_variant_is_measured_beside_its_peer(bench, capsys):
    status, run = bench(
        "--operator roi_align roi_align_max roi_align_to_contiguous --workload few_boxes tiny_* "
        "--dtype float32 bfloat16"
    )
    assert status == 0
    assert len(run.rows) == 2 * 2 * 5
    assert {(row.operator, row.peer.name) for row in run.rows} == {
        ("roi_align", "torchvision"),
        ("roi_align_max", "own average"),
        ("roi_align_to_contiguous", "own channels_last"),
    }
    assert all(row.speed_up > 0 and row.over_floor > 0 for row in run.rows)
    assert run.versions["torch"] == torch.__version__
    assert capsys.readouterr().out.count("tiny_pyramid") == 10


@pytest.mark.parametrize(
    ("operator", "load", "peers"),
    [
        ("unfold", ((2, 3, 9, 12), 3, 2, 1), {"F.unfold", "Tensor.unfold"}),
        ("sliding_window", ((2, 3, 9, 12), 3, 3, 0), {"F.unfold", "Tensor.unfold"}),
        ("deform_ps_roi_pool", (workloads.Workload(2, 4, (16,), 8, 3, 4), 1), {"torchvision roi_align"}),
        ("deform_ps_roi_pool", (workloads.Workload(2, 18, (16,), 8, 3, 4), 3), {"torchvision ps_roi_align"}),
        ("roi_pool", TINY_MAP, {"torchvision roi_pool"}),
        ("roi_pool_avg", TINY_MAP, {"torchvision roi_pool"}),
        ("ps_roi_align", TINY_MAP, {"torchvision ps_roi_align"}),
        ("ps_roi_pool", TINY_MAP, {"torchvision ps_roi_pool"}),
        ("deform_roi_pool", TINY_MAP, {"torchvision roi_align"}),
        ("precise_roi_pool", (TINY_MAP, False), {"torchvision roi_align"}),
        ("precise_roi_pool", (TINY_MAP, True), {"torchvision roi_align"}),
        ("roi_align_rotated", (TINY_MAP, 0), {"torchvision roi_align"}),
        ("roi_align_rotated", (TINY_MAP, 180), {"torchvision roi_align"}),
        ("multiscale_roi_align_rotated", TINY_PYRAMID, {"own upright pyramid"}),
        ("orientations", (TINY_MAP, 6), {"own single orientation"}),
        ("bezier_align", TINY_MAP, {"grid_sample"}),
        ("uint8_maps", ("roi_align_rotated", TINY_MAP), {"own float32"}),
        ("bool_maps", ("multiscale_roi_align", TINY_PYRAMID), {"own float32"}),
        ("scale_pairs", ("multiscale_roi_align", TINY_PYRAMID), {"own single scale"}),
        ("scale_pairs", ("roi_pool", TINY_MAP), {"own single scale"}),
        ("roi_align_3d", workloads.Volume(2, 3, (5, 8, 9), 4, (2, 3, 4), 2), {"grid_sample"}),
        ("roi_score_pool", [(2, 5, 7), (2, 5, 3)], {"eager PyTorch"}),
        ("other_models", shapes.bfloat16(shapes.region("roi_align", (2, 3, 9, 12), 6, 3, 4, (8, 30))), {"torchvision"}),
        ("other_models", shapes.region("deform_roi_pool", (2, 3, 9, 12), 6, 3, 4, (8, 30), 2), {"torchvision"}),
        ("other_models", shapes.channels_last(shapes.unfold((2, 3, 9, 12), 3, 1, 2, 2)), {"F.unfold"}),
        ("other_models", shapes.fold((2, 3, 9, 12), 3, 2, reduce="mean"), {"F.fold"}),
        ("other_models", shapes.scores((4, 6, 2, 3), 3), {"eager PyTorch"}),
    ],
)
def test_the_other_operators_are_measured_beside_their_peers(operator, load, peers, bench, monkeypatch):
    monkeypatch.setitem(OPERATORS[operator].workloads, "tiny", load)
    status, run = bench(f"--operator {operator} --workload tiny --dtype float32 bfloat16 --no-compile")
    assert status == 0
    assert {row.peer.name for row in run.rows} <= peers


@pytest.mark.parametrize(
    ("operator", "load", "peer", "timing"),
    [
        ("padded_nms", (2, 200, 3, 0.3, 20), "torchvision", "wall time"),
        ("padded_nms", (2, 200, 3, 0.3, 200), "torchvision", "wall time"),
        ("nms_rotated", (50, 3, 0.1), None, "wall time"),
        ("box_iou", (5, 60), "torchvision", "forward only"),
        ("box_iou_rotated", (40, 200), "torchvision", "forward only"),
        ("paste_masks", (2, 7), "torchvision", "forward only"),
        ("paste_masks_detectron2", (2, 7), "grid_sample", "forward only"),
        ("paste_masks_bool", (2, 7), "grid_sample", "forward only"),
        ("paste_masks_gradient", (2, 7), "torchvision", "forward + backward"),
    ],
)
def test_nms_iou_and_pasting_are_measured(operator, load, peer, timing, device, bench, monkeypatch, capsys):
    if operator == "box_iou_rotated" and not box_iou.has_rotated_peer(device):
        peer = None
    monkeypatch.setitem(OPERATORS[operator].workloads, "tiny", load)
    status, run = bench(f"--operator {operator} --workload tiny --device {device} --seconds 0")
    (row,) = run.rows
    assert (status, row.error) == (0, None)
    assert (row.peer and row.peer.name) == peer
    assert row.over_floor > 0
    assert {passes.backward is not None for passes in (row.ours.seconds, row.floor_seconds)} == {"backward" in timing}
    assert f" as {timing}\n" in capsys.readouterr().out


def test_nms_that_keeps_other_boxes_fails_its_row(bench, monkeypatch):
    grouped = roi_ops.padded_nms
    monkeypatch.setattr(roi_ops, "padded_nms", lambda *arguments, groups: grouped(*arguments))
    status, run = bench("--operator padded_nms --workload detections")
    assert status == 1
    assert "the result differs from torchvision's" in run.rows[0].error


def test_the_floor_of_pasting_is_a_call_that_clears_its_result():
    cleared = []

    def read(call):
        cleared.extend(call())
        return meters.Reading(7.0)

    case = OPERATORS["paste_masks_bool"].build((2, 7), Setting("cpu", torch.float32, torch.contiguous_format))
    assert case.floor(SimpleNamespace(read=read)) == Passes(7.0, None)
    torch.testing.assert_close(cleared, [torch.zeros_like(case.ours.forward())])


@pytest.mark.slow
def test_the_whole_model_is_timed_in_inference_and_in_training(device, capsys):
    mask_rcnn.main(f"--device {device} --size 64 64 --boxes 4 --detections 3 --steps 1 --dtype float32".split())
    _, inference, training = capsys.readouterr().out.split("\n\n")
    assert inference.startswith("inference, 3 detections an image")
    before, after = map(float, re.findall(r"; 6 detections, of mean score (\d\.\d+)", inference))
    assert after == pytest.approx(before, rel=0.02)
    assert training.startswith("training step")
    for row in (inference, training):
        assert re.search(r"speed-up: \d+\.\d+x", row)
        assert row.count("waits for the device") == (2 if device == "cuda" else 0)


@on_cuda
def test_waits_for_the_device_are_counted(device):
    ones = torch.ones(3, device=device)
    assert meters.cuda_waits(ones.sum) == 0
    assert meters.cuda_waits(lambda: [one.item() for one in ones]) == 3


def test_the_sweep_is_filtered_and_runs_without_the_peer(bench):
    status, run = bench("--sweep --workload channels_1 channels_3 --layout contiguous --no-peer")
    assert status == 0
    assert [(row.workload, row.peer) for row in run.rows] == [("channels_1", None), ("channels_3", None)]


def test_a_disagreement_fails_its_row_and_the_run_goes_on(bench, monkeypatch):
    def build(peer, setting):
        x = setting.leaf(torch.ones(1, 1, 2, 2))
        return Case(Contender("ours", lambda: 2 * x, [x]), [Contender("peer", lambda: peer(x), [x])], x.nbytes)

    peers = {"value": lambda x: 3 * x, "nan": lambda x: x * torch.nan, "slope": lambda x: x + 1, "ok": lambda x: x + x}
    monkeypatch.setitem(OPERATORS, "double", Operator(build, peers, layouts=["contiguous"]))
    status, run = bench("--operator double")
    assert status == 1
    assert [row.ours is not None for row in run.rows] == [False, False, False, True]
    assert "the result differs" in run.rows[0].error
    assert "the gradient of input 0 differs" in run.rows[2].error


def test_a_peer_with_other_gradients_must_still_have_the_same_result(bench, monkeypatch):
    def build(peer, setting):
        x = setting.leaf(torch.ones(1, 1, 2, 2))
        peers = [Contender("peer", lambda: peer(x), [x])]
        return Case(Contender("ours", lambda: 2 * x, [x]), peers, x.nbytes, same_gradients=False)

    peers = {"value": lambda x: 3 * x, "slope": lambda x: x + 1}
    monkeypatch.setitem(OPERATORS, "double", Operator(build, peers, layouts=["contiguous"]))
    _, run = bench("--operator double")
    assert [row.error is None for row in run.rows] == [False, True]


@pytest.mark.parametrize("flag", ["", "--deterministic"])
def test_deterministic_mode_covers_both_of_our_passes_and_none_of_the_peer(flag, bench, monkeypatch, capsys):
    seen = set()

    def contender(name, x):
        def note(what):
            seen.add((name, what, torch.are_deterministic_algorithms_enabled()))

        def forward():
            note("forward")
            result = 2 * x
            result.register_hook(lambda gradient: note("backward"))
            return result

        return Contender(name, forward, [x])

    def build(load, setting):
        x = setting.leaf(torch.ones(1, 1, 2, 2))
        return Case(contender("ours", x), [contender("peer", x)], x.nbytes)

    monkeypatch.setitem(OPERATORS, "double", Operator(build, {"any": None}))
    _, run = bench(f"--operator double {flag}")
    modes = {"ours": bool(flag), "peer": False}
    assert seen == {(name, what, mode) for name, mode in modes.items() for what in ("forward", "backward")}
    assert {row.deterministic for row in run.rows} == {bool(flag)}
    assert ("deterministic mode" in capsys.readouterr().out) == bool(flag)
    assert not torch.are_deterministic_algorithms_enabled()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("--workload box_haed", "no workload matches 'box_haed'"),
        ("--threads 0", "at least 1"),
        ("--operator roi_align_to_contiguous --layout contiguous", "in that layout"),
        ("--operator padded_nms --dtype bfloat16", "in that layout and dtype"),
    ],
)
def test_a_selection_that_cannot_run_is_refused(command, message, capsys):
    with pytest.raises(SystemExit):
        main(command.split())
    assert message in capsys.readouterr().err


def test_the_floor_outlasts_a_spell_of_slow_page_faults(monkeypatch):
    def floor(slow_until):
        clock = SimpleNamespace(now=0.0, last_call=None)

        def wall_seconds(call):
            fresh, clock.last_call = call is not clock.last_call, call
            seconds = (0.25 if clock.now < slow_until else 0.02) if fresh else 0.01
            clock.now += seconds
            return seconds

        monkeypatch.setattr(meters, "time", SimpleNamespace(perf_counter=lambda: clock.now))
        monkeypatch.setattr(meters, "_wall_seconds", wall_seconds)
        return meters.CpuMeter().floor(0, [torch.empty(1 << 26, device="meta")])

    assert floor(slow_until=2.0) == pytest.approx(floor(slow_until=0.0))


def test_the_floor_counts_pixels_under_several_boxes_once():
    crowd = workloads.Workload(1, 5, (8,), 50, 7, 2, one_spot=True)  # 12.5 pixels a side
    assert 13 * 13 <= touched_bytes(crowd, torch.float16) / (5 * 2) <= 15 * 15


def test_the_sweep_has_the_arrangements_that_it_names():
    assert (workloads.rois(SWEEP["shuffled"])[:, 0].diff() < 0).any()
    assert workloads.rois(SWEEP["one_spot"])[:, 1:].std(0).max() < 2
    assert workloads.map_sizes(SWEEP["odd_101x169"]) == [(101, 169)]
    assert len(workloads.rois(SWEEP["boxes_100000"])) == 100_000


def test_the_report_gives_the_figures_and_the_failures(saved_run, capsys):
    report.main([saved_run])
    text = capsys.readouterr().out
    assert "| 100 + 200 | 1000 + 1100 | 40 + 60 | 7.00× | 3.00× | 11 + 22 | 33 + 44 | 0.25× | torchvision |" in text
    assert "| 50 | 600 | 2.0 | 12.0× | 25.0× |" in text
    assert "µs as wall time" in text
    assert "Some GPU" in text
    assert "c4, contiguous failed: out of memory" in text


def test_the_report_refuses_other_json(tmp_path, capsys):
    (tmp_path / "other.json").write_text(json.dumps({"rows": []}))
    with pytest.raises(SystemExit):
        report.main([str(tmp_path / "other.json")])
    assert "was not written by" in capsys.readouterr().err


def test_the_chart_labels_each_speed_up(saved_run, tmp_path):
    chart.main([saved_run, str(tmp_path / "chart.svg")])
    assert {"box_head", "7.00×"} <= set(ElementTree.parse(tmp_path / "chart.svg").getroot().itertext())


@pytest.mark.slow
def test_every_form_of_a_detector_does_the_same_work(device, capsys):
    detectors.main(f"--device {device} --model ssdlite --steps 1".split())
    assert capsys.readouterr().out.count("(600 detections") == (4 if device == "cuda" else 3)
