"""The manual's examples run, its signatures are the real ones, and its links lead somewhere."""

import inspect
import logging
import re
from pathlib import Path

import pytest
import torch
from scripting import save, script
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
    monkeypatch.setattr(roi_heads, "roi_align", roi_heads.roi_align)
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging.getLogger("roi_ops"), "level", logging.NOTSET)
    # Where torch has these only by private names.
    monkeypatch.setattr(torch.jit, "script", script, raising=False)
    monkeypatch.setattr(torch.jit, "save", save, raising=False)
    # What the text around a fragment takes for granted.
    exec(block, {"torch": torch, "roi_ops": roi_ops, "model": torch.nn.Sequential(torch.nn.Unfold(2))})
    promised = re.findall(r"^print\(.*\)  # (.*)$", block, re.MULTILINE)
    printed = capsys.readouterr().out.splitlines()
    assert [line for line in promised if line not in printed] == []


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
