PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
LOWEST ?= .venv-lowest
BENCHMARKS ?= server host hybrid half mechanisms matrix_units speed generation curve dual \
	momentum scaling group study report own_data startup search

.PHONY: demo test lint reference bench test-lowest gpu-check

demo: $(READY)
	$(BIN)/icl-eval run quick --datasets sample,made_up_lookup --model_args pretrained=gpt2 --within 15 \
		--output_path demo/runs
	$(BIN)/icl-eval report demo/runs --output_path demo/report

test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

test-lowest: $(LOWEST)/.ready
	OMP_NUM_THREADS=1 $(LOWEST)/bin/pytest $(TESTS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

reference: $(READY)
	$(BIN)/pytest -m full -s

# Runs them all, and then fails if any missed a target.
bench: $(READY)
	@for name in $(BENCHMARKS); do \
		echo "== $$name"; $(BIN)/python benchmarks/$$name.py || missed="$$missed $$name"; \
	done; test -z "$$missed" || { echo "Missed:$$missed"; exit 1; }

gpu-check: $(READY)
	HF_HUB_OFFLINE=1 $(BIN)/python benchmarks/gpu_check.py $(if $(DEVICE),--device $(DEVICE))

$(READY): pyproject.toml constraints.txt icl_tasks.pth
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	touch $@

# Each `"name>=version` in the dependencies becomes `name==version`.
$(LOWEST)/.ready: pyproject.toml icl_tasks.pth
	$(PYTHON) -m venv --clear $(LOWEST)
	sed -nE 's/^ +"([A-Za-z0-9-]+)>=([0-9a-z.]+).*/\1==\2/p' pyproject.toml > $(LOWEST)/lowest.txt
	$(LOWEST)/bin/pip install --quiet --no-compile --constraint $(LOWEST)/lowest.txt --editable '.[dev]'
	touch $@
