PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet --constraint requirements.lock
PROTOS := $(wildcard protos/labtide_protos/v1/*.proto)
STUBS ?= protos

.PHONY: demo test lint stubs wheel node-example model-server bench-tools

demo: $(VENV)/.installed
	$(BIN)/labtide demo

test: $(VENV)/.dev
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --package labtide_instruments --package labtide_campaign --package labtide_protos
	$(BIN)/lint-imports
	fresh=$$(mktemp -d) && $(MAKE) --silent stubs STUBS=$$fresh && \
	  diff --recursive --exclude='*.proto' --exclude='__*' $$fresh/labtide_protos/v1 protos/labtide_protos/v1

stubs: $(VENV)/.dev
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m grpc_tools.protoc --proto_path=protos --python_out=$(STUBS) \
	  --grpc_python_out=$(STUBS) --mypy_out=quiet:$(STUBS) --mypy_grpc_out=quiet:$(STUBS) $(PROTOS)

# labtide-instruments, for controllers.
wheel: $(VENV)/.dev
	$(BIN)/python -m build --wheel --no-isolation --outdir dist instruments

node-example:
	cd examples/node && npm ci --ignore-scripts --no-audit --no-fund

# Post-training, and a real OpenAI-compatible server, for the tests that need them.
model-server: $(VENV)/.dev
	$(PIP) --editable '.[train]'

# Without the lock: BayBE needs older versions of rdkit and huggingface-hub than it pins.
bench-tools: $(VENV)/.dev
	$(BIN)/python -m pip install --quiet --editable '.[bench]'

$(VENV)/.installed: pyproject.toml requirements.lock
	$(PYTHON) -m venv $(VENV)
	$(PIP) --editable .
	$(BIN)/python -m compileall -q labtide */labtide_*
	touch $@

$(VENV)/.dev: $(VENV)/.installed
	$(PIP) --editable '.[dev]'
	touch $@
