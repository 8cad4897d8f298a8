PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
# `bench`, `bench-gpu` and `test-gpu` install nothing, so that they run on a GPU machine with no network.
READY_PYTHON ?= $(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON))
# The first two need neither lhotse, Hydra nor sentencepiece.
TOPICS ?= loss training_step tdt graphs mixing throughput loading decoding
K2_PYTHON ?= python3.9

.PHONY: demo test test-slow lint bench bench-gpu test-gpu test-k2

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

demo: $(INSTALLED)
	$(BIN)/python train.py +recipe=demo run_dir=runs/demo

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=2 --dist=loadfile

# Kills, several nodes, launchers, sclite and a browser. It needs the programs sctk and chromium.
test-slow: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest -m slow

bench:
	set -e; for topic in $(TOPICS); do $(READY_PYTHON) -m benchmarks.$$topic; echo; done

bench-gpu:
	$(READY_PYTHON) -c "import torch; torch.cuda.init()"
	$(MAKE) bench TOPICS="gpu loss graphs"

test-gpu:
	$(READY_PYTHON) -c "import torch; torch.cuda.init()"
	$(READY_PYTHON) -m pytest -m gpu $(addprefix tests/,kernels losses lattice graphs/test_scoring.py decoding features gpu_path)

# A k2 that pip installs unaided. It needs Python 3.9, and brings its own torch.
.venv-k2/installed:
	$(K2_PYTHON) -m venv .venv-k2
	.venv-k2/bin/pip install --quiet k2==1.23.4 "numpy<2"
	touch $@

test-k2: $(INSTALLED) .venv-k2/installed
	.venv-k2/bin/python tests/losses/k2_cases.py .venv-k2/k2_values.npz
	.venv-k2/bin/python tests/graphs/k2_cases.py .venv-k2/k2_graph_values.npz
	K2_VALUES=.venv-k2/k2_values.npz K2_GRAPH_VALUES=.venv-k2/k2_graph_values.npz \
		K2_ENVIRONMENT_PYTHON=.venv-k2/bin/python \
		$(BIN)/pytest tests/losses/test_k2_parity.py tests/graphs/test_k2_parity.py
