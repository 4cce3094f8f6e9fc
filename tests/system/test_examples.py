"""The examples run, and the demo takes the pictures that users have."""

import importlib
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from torchvision.ops import box_iou


@pytest.fixture
def example(monkeypatch):
    """Imports a module of examples/ as a script there would."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    return importlib.import_module


@pytest.fixture
def load(example, tmp_path):
    def save_and_load(image, name="picture.png", **options):
        image.save(tmp_path / name, **options)
        return example("photo").load_photo(tmp_path / name)

    return save_and_load


@pytest.mark.parametrize("own_size", [None, (1, 300)], ids=["default", "sliver"])
def test_the_demo_saves_a_picture_and_agrees_with_torchvision(own_size, example, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(example("comparison"), "BOXES", 16)
    arguments = ["--output", str(tmp_path / "demo.png")]
    if own_size:
        Image.new("L", own_size).save(tmp_path / "own.png")
        arguments += ["--image", str(tmp_path / "own.png")]
    example("demo").main(arguments)

    printed = capsys.readouterr().out
    differences = re.search(r"torchvision: (\S+) in the result, (\S+) in the gradient", printed).groups()
    assert all(float(difference) < 1e-3 for difference in differences)
    assert re.search(r"speed-up: \d+\.\dx", printed)
    with Image.open(tmp_path / "demo.png") as sheet:
        assert np.asarray(sheet.convert("L")).std() > 30


def test_the_demo_keeps_one_candidate_for_each_box_and_pastes_its_mask_there(example):
    photo = torch.zeros(1, 3, 200, 300)
    boxes = example("scenes").place_boxes(photo)
    candidates, kept, pasted = example("detections").suppress_and_paste(photo, boxes)[0].panels
    assert len(candidates.candidates) > len(kept.boxes) == len(boxes)
    assert box_iou(kept.boxes, boxes).diagonal().min() > 0.7
    x, y = ((kept.boxes[:, :2] + kept.boxes[:, 2:]) / 2).long().T
    assert pasted.pixels[:, y, x].any(0).all()
    assert not pasted.pixels[:, :60, :60].any()  # no box reaches this corner


@pytest.mark.parametrize(
    ("image", "colour"),
    [
        (Image.new("L", (40, 30), 51), (0.2, 0.2, 0.2)),
        (Image.new("1", (40, 30), 1), (1, 1, 1)),
        (Image.new("RGBA", (40, 30), (255, 0, 0, 51)), (1, 0.8, 0.8)),
        (Image.new("RGB", (40, 30), (0, 255, 0)).convert("P"), (0, 1, 0)),
        (Image.new("CMYK", (40, 30), (255, 0, 0, 0)), (0, 1, 1)),
    ],
    ids=lambda value: getattr(value, "mode", ""),
)
def test_every_kind_of_pixel_becomes_rgb(image, colour, load):
    torch.testing.assert_close(load(image, "picture.tif").mean((1, 2)), torch.tensor(colour).float(), atol=0.01, rtol=0)


def test_16_bit_pixels_keep_their_shades(load):
    photo = load(Image.fromarray(np.array([[0, 0, 20000, 20000, 20000, 40000, 40000]], dtype=np.uint16)))
    assert photo[0, 0, [0, photo.shape[-1] // 2, -1]].tolist() == pytest.approx([0, 0.5, 1], abs=0.01)


def test_the_camera_orientation_is_applied(load):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    assert load(Image.new("RGB", (200, 100)), "picture.jpg", exif=exif).shape == (3, 896, 448)


@pytest.mark.parametrize(
    ("size", "shape"), [((1, 1), (896, 896)), ((5000, 2), (64, 896)), ((8000, 6000), (672, 896))], ids=str
)
def test_any_size_is_brought_to_a_detectors(size, shape, load):
    assert load(Image.new("L", size), "picture.jpg").shape == (3, *shape)


@pytest.mark.parametrize(
    ("name", "message"), [("missing.png", "No such file"), ("text.png", "not a picture"), ("cut.png", "truncated")]
)
def test_an_unreadable_picture_is_named(name, message, example, tmp_path, capsys):
    (tmp_path / "text.png").write_text("words")
    Image.effect_noise((64, 64), 50).save(tmp_path / "whole.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "whole.png").read_bytes()[:500])
    with pytest.raises(SystemExit):
        example("demo").main(["--image", str(tmp_path / name)])
    assert re.search(f"cannot read .*{name}: .*{message}", capsys.readouterr().err)


def test_deformable_pooling_learns_the_shift(example):
    torch.manual_seed(0)
    losses, shift = example("learn").find_shifted_pattern()
    assert losses[-1] < losses[0] / 100
    assert shift == pytest.approx(example("learn").SHIFT, abs=0.1)


def test_image_labels_teach_the_box_scores(example):
    torch.manual_seed(0)
    losses, found = example("learn").score_boxes_from_image_labels()
    assert losses[-1] < losses[0] / 20
    assert found > 0.9


def test_a_box_is_fitted_to_its_crop(example, capsys):
    example("fit_box").main([])
    assert float(re.search(r"Largest error: (\S+) pixels", capsys.readouterr().out)[1]) < 0.5
