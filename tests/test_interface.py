"""What programs and saved files rely on. A release may add to data/interface.txt, but never change a line of it.

`python tests/test_interface.py` prints the present lines.
"""

import importlib
import inspect
from pathlib import Path

import torch

import roi_ops  # noqa: F401 (defines the operators)

PINNED = Path(__file__).parent / "data/interface.txt"
NAMESPACES = ["roi_ops", *(f"roi_ops.compat.{name}" for name in ("detectron2", "megengine", "mmcv", "torchvision"))]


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


def test_nothing_is_changed_or_removed():
    assert set(PINNED.read_text().splitlines()) - set(interface()) == set()


def test_everything_public_is_pinned():
    assert set(interface()) - set(PINNED.read_text().splitlines()) == set()


if __name__ == "__main__":
    print("\n".join(interface()))
