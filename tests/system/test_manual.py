"""The manual's examples run, its signatures are the real ones, and its links lead somewhere."""

import inspect
import logging
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torchvision
from scripting import save, script
from torch.nn import functional
from torchvision.models.detection import roi_heads

import roi_ops

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def lists_signatures(block):
    return block.partition("(")[0] in roi_ops.__all__


def examples():
    for page in PAGES:
        for index, block in enumerate(python_blocks(page)):
            if not lists_signatures(block):
                yield pytest.param(block, id=f"{page.stem}_{index}")


@pytest.mark.slow
@pytest.mark.parametrize("block", list(examples()))
def test_example_runs(block, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    # Examples may change these.
    monkeypatch.setattr(roi_heads, "project_masks_on_boxes", roi_heads.project_masks_on_boxes)
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging.getLogger("roi_ops"), "level", logging.NOTSET)
    # Where torch has these only by private names.
    monkeypatch.setattr(torch.jit, "script", script, raising=False)
    monkeypatch.setattr(torch.jit, "save", save, raising=False)
    # Libraries that the tests do without.
    monkeypatch.setitem(sys.modules, "mmdet.structures.mask", SimpleNamespace(BitmapMasks=SimpleNamespace()))
    monkeypatch.setitem(sys.modules, "detectron2.structures", SimpleNamespace(BitMasks=SimpleNamespace()))
    exec(block, {})
    promised = re.findall(r"^print\(.*\)  # (.*)$", block, re.MULTILINE)
    printed = capsys.readouterr().out.splitlines()
    assert [line for line in promised if line not in printed] == []


def tokens_of_the_box(recipe):
    return recipe.region_tokens[0], recipe.tokens[0, 1:].view(14, 14, -1)[3:7, 2:6].flatten(0, 1)


def pixels_of_the_boxes(recipe):
    frames = recipe.frames.permute(0, 3, 1, 2) / 255
    halved = functional.avg_pool2d(frames[3, :, 40:296, 300:428], 2)
    return recipe.crops, torch.stack([frames[0, :, 50:178, 100:164], halved])


def tensorflows_samples(recipe):
    """For a plain, a mirrored and a flat box. An axis with one sample has it in the middle."""
    boxes = torch.tensor([[0.1, 0.2, 0.7, 0.95], [0.9, 1, 0, 0.3], [0.5, 0.4, 0.5, 0.6]]).double()
    images, indices = recipe.images.double(), torch.tensor([1, 0, 1])
    crops, expected = [], []
    for size in [(5, 7), (1, 40)]:
        rows, columns = (torch.linspace(0, 1, side).double() if side > 1 else boxes.new_tensor([0.5]) for side in size)
        y = boxes[:, 0, None, None].lerp(boxes[:, 2, None, None], rows[:, None])
        x = boxes[:, 1, None, None].lerp(boxes[:, 3, None, None], columns)
        grid = 2 * torch.stack(torch.broadcast_tensors(x, y), 3) - 1
        samples = functional.grid_sample(images[indices].permute(0, 3, 1, 2), grid, align_corners=True)
        crops.append(recipe.crop_and_resize(images, boxes, indices, size))
        expected.append(samples.permute(0, 2, 3, 1))
    return crops, expected


def the_untiled_result(recipe):
    return recipe.blended, recipe.network(recipe.image)


def torchvisions_votes(recipe):
    maps = recipe.classifier(recipe.features), recipe.regressor(recipe.features)
    votes = [torchvision.ops.ps_roi_align(scores, recipe.boxes, 7, 1 / 16, 2).mean((2, 3)) for scores in maps]
    return [recipe.logits, recipe.deltas], votes


def scores_image_by_image(recipe):
    regions = torchvision.ops.roi_pool(recipe.features, recipe.boxes, 7, 1 / 16).flatten(1).split([1, 3])
    scores = torch.stack(
        [(recipe.classifier(own).softmax(1) * recipe.detector(own).softmax(0)).sum(0) for own in regions]
    )
    gradient = torch.autograd.grad(functional.binary_cross_entropy(scores, recipe.labels), recipe.detector.weight)
    return [recipe.image_scores, recipe.detector.weight.grad], [scores, *gradient]


def proposals_map_by_map(recipe):
    parts = zip(recipe.pyramid[::2], recipe.proposals.split([3, 1]), [1 / 4, 1 / 16], strict=True)
    pooled = torch.cat(
        [roi_ops.roi_align_rotated(own, rois, 7, scale, 2, clockwise=True) for own, rois, scale in parts]
    )
    return [recipe.pooled, sorted(recipe.kept.tolist())], [pooled, [recipe.scores[:2].argmax().item(), 2, 3]]


def detections_image_by_image(recipe):
    expected = []
    for own in recipe.predictions:
        boxes, (scores, classes) = torchvision.ops.box_convert(own[:4].T, "cxcywh", "xyxy"), own[4:].max(0)
        kept = torchvision.ops.batched_nms(
            boxes.double(), scores.double() - 1e-12 * torch.arange(len(boxes)), classes, 0.45
        )
        kept = kept[scores[kept] > 0.25][:300]
        expected.append(torch.column_stack([boxes, scores, classes])[kept])
    return recipe.detections, expected


# Each gives what the recipe computed, and the same by other means.
RECIPES = {
    "Pooling from ViT tokens": tokens_of_the_box,
    "Crops of uint8 frames": pixels_of_the_boxes,
    "TensorFlow's crop_and_resize": tensorflows_samples,
    "Tiled inference with blending": the_untiled_result,
    "YOLO's post-processing": detections_image_by_image,
    "An R-FCN head": torchvisions_votes,
    "A WSDDN head": scores_image_by_image,
    "An oriented head": proposals_map_by_map,
}


def recipes():
    page = ROOT / "docs/recipes.md"
    headings = re.findall(r"^## (.*)$", page.read_text(), re.MULTILINE)
    return [pytest.param(*pair, id=pair[0]) for pair in zip(headings, python_blocks(page), strict=True)]


@pytest.mark.parametrize(("heading", "block"), recipes())
def test_recipe_is_right(heading, block):
    torch.manual_seed(0)
    names = {}
    exec(block, names)
    torch.testing.assert_close(*RECIPES[heading](SimpleNamespace(**names)), rtol=1e-5, atol=1e-5)


def described(function):
    return [(each.name, each.kind, each.default) for each in inspect.signature(function).parameters.values()]


def test_every_function_is_listed_with_its_signature():
    listed = {}
    for block in filter(lists_signatures, python_blocks(ROOT / "docs/operators.md")):
        for signature in re.split(r"\n(?=\w)", block.strip()):
            exec(f"def {signature}: ...", {"torch": torch}, listed)
    functions = {name for name in roi_ops.__all__ if inspect.isfunction(getattr(roi_ops, name))}
    assert listed.keys() == functions - {"accelerate", "build_info"}
    for name, function in listed.items():
        assert described(function) == described(getattr(roi_ops, name)), name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)$", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
