# Each target sets up what it needs in .venv. Only Python 3.11+ and make are required.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-long lint docs wheel-check bench scale faults fuzz

demo: .venv/has-base
	@PATH="$(CURDIR)/$(BIN):$$PATH" sh docs/examples/demo.sh

# The tests start hundreds of processes, and each would compile the source anew if it could not keep its bytecode.
test: .venv/has-test
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q --numprocesses auto --maxprocesses 4

# Every seed, every case on every backend, and the largest inputs. tests/helpers/sampling.py chooses what `test` has.
test-long:
	EVENTSTORE_LONG_TESTS=1 $(MAKE) test

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

docs: .venv/has-test
	$(BIN)/python docs/generate.py

wheel-check: .venv/has-lint
	sh .ci/check-wheel $(BIN)/python

bench: .venv/has-bench
	$(BIN)/python -m benchmarks --raw benchmarks/results.json --plot docs/performance.svg

scale: .venv/has-bench
	$(BIN)/python -m benchmarks.scale --raw benchmarks/scale.json

faults: .venv/has-test
	$(BIN)/python -m benchmarks.faults
	$(BIN)/python -m benchmarks.power_cuts

fuzz: .venv/has-test
	EVENTSTORE_LONG_TESTS=1 EVENTSTORE_FUZZ_EXAMPLES=500 EVENTSTORE_FUZZ_SEED=$$$$ $(BIN)/pytest -q -k 'fuzz or generated_requests'

.venv/has-base: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv
