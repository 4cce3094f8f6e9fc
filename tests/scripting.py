"""TorchScript, by the private names that every supported torch has. The newest has no public ones."""

import io

import pytest
from torch.jit._script import script
from torch.jit._serialization import load, save
from torch.jit._trace import trace

__all__ = ["eager_and_scripted", "save", "save_and_load", "script", "script_save_and_load", "trace"]

eager_and_scripted = pytest.mark.parametrize("scripted", [False, True], ids=["eager", "scripted"])


def save_and_load(compiled):
    file = io.BytesIO()
    save(compiled, file)
    return load(io.BytesIO(file.getvalue()))


def script_save_and_load(module):
    return save_and_load(script(module))
