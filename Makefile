PYTHON ?= python3
BIN := .venv/bin
REQUEST ?= FSDP on 8 GPUs across 2 Perlmutter nodes for 3 hours, account m1234, train.py --lr 3e-4
DIST ?= dist
TORCH := torch==2.13.0
# Three workers keep two cores busy while the lab waits. A file's tests share their servers.
PYTEST := $(BIN)/pytest -n 3 --dist loadfile
# Tests start Maple hundreds of times, and each start would compile it again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo setup test test-all lint frameworks ollama lab-packages lab matrix repairs evaluate replay bench archive

demo: .venv/installed
	$(BIN)/maple script "$(REQUEST)"

setup: .venv/installed-dev

test: setup
	$(PYTEST) -m "not thorough" $(ARGS)

test-all: setup
	$(PYTEST) $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# What the tests skip without.
frameworks: setup
	$(BIN)/pip install --quiet $(TORCH)
	DS_ACCELERATOR=cpu $(BIN)/pip install --quiet $(TORCH) accelerate==1.16.0 deepspeed==0.20.3 \
	    lightning -e '.[sentence-transformers]'

ollama: setup
	scripts/install-ollama

lab-packages:
	scripts/install-lab

lab: frameworks lab-packages
	$(BIN)/python -m tests.lab $(CLUSTER)

matrix: frameworks lab-packages
	$(BIN)/python -m benchmarks.matrix $(ARGS)

repairs: frameworks lab-packages
	$(BIN)/python -m benchmarks.repairs $(ARGS)

evaluate: frameworks lab-packages ollama
	$(BIN)/python -m benchmarks.evaluate $(ARGS)

replay: frameworks lab-packages
	$(BIN)/python -m benchmarks.eta
	$(BIN)/python -m benchmarks.replay $(ARGS)

archive:
	scripts/build-archive "$(DIST)"

bench: ollama
	$(BIN)/python -m benchmarks.speed $(ARGS)

.PHONY: inspect
inspect: setup
	scripts/install-inspector
	$(BIN)/python -m benchmarks.inspector

.PHONY: mcpb bundle
mcpb: .tools/bin/mcpb

# Claude Desktop installs the dependencies itself, from pyproject.toml.
bundle: .tools/bin/mcpb
	rm -rf "$(DIST)/bundle"
	mkdir -p "$(DIST)/bundle"
	cp -R bundle/. maple pyproject.toml README.md "$(DIST)/bundle"
	.tools/bin/mcpb pack "$(DIST)/bundle" "$(DIST)/maple.mcpb"
	rm -rf "$(DIST)/bundle"

.tools/bin/mcpb:
	npm install --silent --no-audit --prefix .tools/mcpb @anthropic-ai/mcpb@2.1.2
	mkdir -p .tools/bin
	ln -sf ../mcpb/node_modules/.bin/mcpb $@

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
	    { echo "Maple needs Python 3.11 or later: make PYTHON=/path/to/python3.11" >&2; exit 1; }
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet -e '.[dev]'
	touch $@ .venv/installed
