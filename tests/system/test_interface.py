"""What programs and saved files rely on. A line of data/interface.txt changes only with a step in the changelog.

`PYTHONPATH=tests python tests/system/test_interface.py` prints the present lines.
"""

import importlib
import inspect
import io
import pickle
import re
from pathlib import Path

import pytest
import torch

import roi_ops

PINNED = Path(__file__).parents[1] / "data/interface.txt"
LIBRARIES = ("detectron2", "megengine", "mmcv", "mmdet", "mmrotate", "torchvision")
NAMESPACES = ["roi_ops", *(f"roi_ops.compat.{name}" for name in LIBRARIES)]


def without_annotations(function):
    parameters = inspect.signature(function).parameters.values()
    return inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])


def interface():
    for namespace in NAMESPACES:
        module = importlib.import_module(namespace)
        for name in module.__all__:
            value = getattr(module, name)
            if inspect.isclass(value):
                # Pickles hold this name.
                yield f"{namespace}.{name} is {value.__module__}.{value.__qualname__}"
                for method in ("__init__", "forward"):
                    yield f"{namespace}.{name}.{method}{without_annotations(getattr(value, method))}"
            elif callable(value):
                yield f"{namespace}.{name}{without_annotations(value)}"
    yield from sorted(str(schema) for schema in torch._C._jit_get_all_schemas() if schema.name.startswith("roi_ops::"))


def earlier_forms(line):
    """A signature may have gained parameters with defaults at its end, and a schema arguments with defaults."""
    yield line
    while re.match(r"roi_ops\.[^(]*\(", line) and (last := re.search(r"(, \*)?, \w+=[^,]*\)$", line)):
        line = f"{line[: last.start()]})"
        yield line
    while line.startswith("roi_ops::") and (last := re.search(r", [^,=]+=[^,]*(\) -> .*)$", line)):
        line = line[: last.start()] + last[1]
        yield line


def test_nothing_is_changed_or_removed():
    assert (
        set(PINNED.read_text().splitlines()) - {form for line in interface() for form in earlier_forms(line)} == set()
    )


def test_everything_public_is_pinned():
    assert set(interface()) - set(PINNED.read_text().splitlines()) == set()


@pytest.mark.parametrize("namespace", NAMESPACES)
def test_the_source_of_everything_public_is_found(namespace):
    module = importlib.import_module(namespace)
    for name in module.__all__:
        if callable(value := getattr(module, name)):
            assert re.match(rf"(class|def) {name}\(", inspect.getsource(value))


@pytest.mark.parametrize("protocol", range(2, pickle.HIGHEST_PROTOCOL + 1))
@pytest.mark.parametrize("namespace", NAMESPACES)
def test_pickles_name_no_private_file(namespace, protocol):
    module = importlib.import_module(namespace)
    public = [value for name in module.__all__ if callable(value := getattr(module, name)) and name != "build_info"]
    stored = pickle.dumps(public, protocol)
    assert b"._" not in stored
    assert pickle.loads(stored) == public


def test_the_core_imports_nothing_of_compat():
    package = Path(roi_ops.__file__).parent
    importers = {
        path for path in package.rglob("*.py") if re.search(r"^\s*(from|import) .*\bcompat\b", path.read_text(), re.M)
    }
    assert {path for path in importers if package / "compat" not in path.parents} == {package / "__init__.py"}


def test_a_module_loads_with_weights_only():
    file = io.BytesIO()
    torch.save(roi_ops.RoIAlign(2), file)
    with torch.serialization.safe_globals([roi_ops.RoIAlign]):
        assert torch.load(io.BytesIO(file.getvalue()), weights_only=True).output_size == 2


if __name__ == "__main__":
    print("\n".join(interface()))
