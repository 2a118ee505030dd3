PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
FRAMEWORKS := .venv/.frameworks
SLIM_READY := .venv-slim/.ready
SLIM_TORCH := .venv-slim/.torch

.PHONY: run quick test slow slim lint wheel installs docs pictures bench

run: $(READY)
	$(BIN)/pipe run configs/shapes.yaml

# Many tests start a process, which would otherwise compile the package anew wherever bytecode is not written.
test: $(FRAMEWORKS)
	$(BIN)/python -m compileall -q pipeline_cli
	$(BIN)/python -m pytest -n 2 --dist worksteal -m "not slow"

slow: $(FRAMEWORKS)
	$(BIN)/python -m pytest -n 2 --dist worksteal -m slow

# The core, and the released splits and orders. Little of it trains a model or starts a process.
quick: $(READY)
	$(BIN)/python -m pytest -n 2 --dist worksteal tests/compiler tests/steps tests/sources tests/tools \
		tests/engine/test_store.py tests/engine/test_blame.py tests/test_release.py

# tests/conftest.py imports TensorFlow, so it is left out.
slim: $(SLIM_TORCH)
	.venv-slim/bin/python -m pytest --confcutdir tests/slim tests/slim

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel: $(READY)
	.ci/check-wheel

installs: $(READY)
	PYTHON=$(PYTHON) $(BIN)/python -m pytest tests/installs.py

docs: $(READY)
	$(BIN)/python docs/generate.py

pictures: $(READY)
	$(BIN)/python docs/draw_pictures.py

bench: $(READY)
	$(BIN)/python benchmarks/compare.py

# Only the loader's tests need these, and they are large.
$(FRAMEWORKS): $(READY)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt torch jax lightning
	touch $@

# PyTorch and what it alone needs are linked from .venv, and not installed a second time.
$(SLIM_TORCH): $(SLIM_READY) $(FRAMEWORKS)
	for name in torch 'torch-*' torchgen functorch 'sympy*' 'mpmath*' 'networkx*'; do \
		ln -sf "$(CURDIR)"/.venv/lib/*/site-packages/$$name .venv-slim/lib/*/site-packages/; \
	done
	touch $@

# uv would take a CUDA build of PyTorch for any package that needs it, so that is excluded.
$(SLIM_READY): $(READY) slim/pyproject.toml slim/hatch_build.py tests/slim/requirements.txt
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-slim
	grep -v '^tokenizers==' constraints.txt > .venv-slim/constraints.txt
	echo torch > .venv-slim/excludes.txt
	$(BIN)/uv pip install --quiet --python .venv-slim/bin/python --constraint .venv-slim/constraints.txt \
		--excludes .venv-slim/excludes.txt --requirements tests/slim/requirements.txt
	touch $@

# Without bytecode, importing TensorFlow takes four times as long.
$(READY): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --constraint constraints.txt --editable ".[dev,all]"
	touch $@
