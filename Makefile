PYTHON ?= python3
BIN := .venv/bin

# Many images set it, and each worker, sandbox and engine would then compile what it imports anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test lint integration peer bench

run: .venv/.installed
	$(BIN)/ade run --task reward-math

test: lint
	$(BIN)/pytest -n 2 --dist loadfile -m "not integration"

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

integration: peer
	$(BIN)/pytest -n 2 --dist loadfile -m integration

# Apart, because the CPU engines borrow this environment, and verl fails beside a current TRL.
peer: .venv/.installed
	$(BIN)/pip install --quiet --no-deps --upgrade --target .venv/peer trl==1.20.0

bench: peer
	$(BIN)/python -m benchmarks.default_run
	PYTHONPATH=.venv/peer $(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.efficiency
	$(BIN)/python -m benchmarks.memory

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile -c constraints.txt -e ".[dev]"
	@# On every core, where pip uses one. Some packages ship files for other Pythons, which do not compile.
	@$(BIN)/python -W ignore -m compileall -qq -j 0 ade .venv/lib || true
	touch $@
