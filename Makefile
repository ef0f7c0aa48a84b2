PYTHON ?= python3
PORT ?= 8420
COMMIT ?= HEAD
BENCH ?= overhead
BIN := .venv/bin

.PHONY: run chat test quick lint chaos fuzz bench dump screenshots openapi constraints

run: .venv/.run  ## Start the service, put the example ticket through it, and stay up
	$(BIN)/python examples/support/demo.py --port $(PORT)

chat: .venv/.run clients/typescript/dist/index.js  ## Start the example chat. Needs Node.js 20
	$(BIN)/python -m pip install --quiet --constraint constraints.txt phonenumbers
	$(BIN)/python examples/chat/run.py --port $(PORT) $(ARGS)

test: .venv/.dev
	$(BIN)/pytest -n 4 --dist loadfile $(ARGS)

quick: .venv/.dev  ## The unit tests, which need no server and no download
	$(BIN)/pytest -n 2 --dist loadfile -q -m quick tests $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

chaos: .venv/.dev  ## Needs nginx, pgbouncer and redis-server. Try ARGS=--help
	$(BIN)/python -u -m chaos $(ARGS)

fuzz: .venv/.dev  ## With new seeds, for some minutes
	PERDURE_FUZZ_SECONDS=10 PERDURE_FUZZ_EXAMPLES=60 $(BIN)/pytest -n 2 tests/fuzz

bench: .venv/.dev  ## Linux only. docs/operating/performance.md lists the others, such as BENCH=streams
	$(BIN)/python -m benchmarks.$(BENCH)

dump: .venv/.dev  ## Keep what a commit's schema stores, for the upgrade test
	$(BIN)/python -m tests.upgrades.make_dump $(COMMIT)

screenshots: .venv/.dev  ## Retake the manual's pictures of the console. Needs Chromium. Try ARGS=--help
	$(BIN)/python -m tests.console.screenshots $(ARGS)

openapi: .venv/.run
	$(BIN)/perdure openapi > openapi/openapi.json

constraints:  ## Pin today's newest versions; needs uv
	uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 --upgrade \
		--no-header --no-annotate --quiet --output-file constraints.txt

clients/typescript/dist/index.js: openapi/openapi.json $(filter-out %/api.ts,$(wildcard clients/typescript/src/*.ts))
	cd clients/typescript && npm ci --no-audit --no-fund && npm run build

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo 'Perdure needs Python 3.11 or newer. Name one: make PYTHON=python3.12'; exit 1; }
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

.venv/.run: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@ .venv/.run
