# Each target sets up .venv and builds the extension first. ARGS is passed on to its command.
PYTHON ?= python3
VENV ?= .venv
TORCH ?= torch torchvision

export PATH := $(abspath $(VENV))/bin:$(PATH)
# With no GPU to run them, the CUDA sources would only lengthen the build.
ifeq ($(shell nvidia-smi -L 2>/dev/null | grep -c '^GPU'),0)
export FORCE_CUDA ?= 0
endif

RUN := $(VENV)/bin/python
# Test processes share the cores, so their idle threads must not spin.
PYTEST := OMP_WAIT_POLICY=PASSIVE $(RUN) -m pytest -n auto --maxprocesses 4
NATIVE := $(shell find csrc -type f | sort)
CPP_FILES := $(NATIVE) $(shell find src/roi_ops/include examples tests -name '*.h' -o -name '*.cpp' | sort)
LINTERS := ruff==0.17.8 mypy==2.5.0 clang-format==23.1.5 clang-tidy==23.1.7

.PHONY: demo test test-slow sanitize bench lint format newer-gpus build clean

demo: build
	$(RUN) examples/demo.py $(ARGS)

test: build
	$(PYTEST) -m "not slow" $(ARGS)

# A file stays in one process, since some of its tests share an export or a build.
test-slow: build
	$(PYTEST) -m slow --dist loadfile $(ARGS)

# It needs the environment, but not that the normal build is up to date.
sanitize: $(if $(wildcard $(VENV)/.built),,build)
	.ci/sanitize $(ARGS)

# ARGS selects among the operators, so it leaves the whole model out.
bench: build
	$(RUN) -m benchmarks $(ARGS)
	$(if $(ARGS),,$(RUN) -m benchmarks.detectors)
	$(if $(ARGS),,$(RUN) -m benchmarks.mask_rcnn)

lint: build $(VENV)/.linters
	ruff check .
	ruff format --check .
	mypy
	clang-format --dry-run --Werror $(CPP_FILES)
	$(RUN) .ci/tidy.py

format: $(VENV)/.linters
	ruff check --fix .
	ruff format .
	clang-format -i $(CPP_FILES)

# Compiles the sources that hold all the code for newer GPUs, which a build for 7.5 leaves out.
newer-gpus: build
	for target in 90:gather/average 90:staged/staged 100:staged/staged 120:staged/staged; do \
		$$($(RUN) -c 'from build_support import toolkit; print(toolkit.find())')/bin/nvcc -arch=sm_$${target%:*} \
			-std=c++20 --expt-relaxed-constexpr -cubin -o /dev/null -Icsrc csrc/regions/cuda/backward/$${target#*:}.cu \
			-I$$($(RUN) -c 'import torch; print(torch.__path__[0])')/include || exit; \
	done

build: $(VENV)/.built

clean:
	rm -rf build $(addprefix src/roi_ops/,*.so _binding.zip _build.json) $(VENV)/.built

$(VENV)/.tools:
	$(PYTHON) -m venv $(VENV)
	$(RUN) -m pip install $(TORCH) 'setuptools>=77' ninja numpy
	touch $@

$(VENV)/.built: $(VENV)/.tools setup.py $(wildcard build_support/*.py) pyproject.toml $(NATIVE)
	$(RUN) -m build_support.toolkit | xargs -r $(RUN) -m pip install
	$(RUN) -m pip install --no-build-isolation -e '.[test]'
	touch $@

$(VENV)/.linters: $(VENV)/.tools Makefile
	$(RUN) -m pip install $(LINTERS)
	touch $@
