PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: demo test lint reference bench

demo: $(READY)
	$(BIN)/icl-eval run quick --model_args pretrained=gpt2 --methods direct,channel --output_path demo/runs
	$(BIN)/icl-eval report demo/runs --output_path demo/report

test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

reference: $(READY)
	$(BIN)/pytest -m full -s

bench: $(READY)
	$(BIN)/python benchmarks/startup.py
	$(BIN)/python benchmarks/own_data.py
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/dual.py
	$(BIN)/python benchmarks/momentum.py
	$(BIN)/python benchmarks/study.py
	$(BIN)/python benchmarks/report.py

$(READY): pyproject.toml constraints.txt icl_tasks.pth
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	touch $@
