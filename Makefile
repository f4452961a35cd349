# Needs only Python 3.11+ and make: everything else is installed into .venv on first use.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python
PROTOC = PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python -m grpc_tools.protoc -Iprotos protos/rota/v1/*.proto \
	--python_out=$(1) --grpc_python_out=$(1) --mypy_out=quiet:$(1) --mypy_grpc_out=quiet:$(1)
# Tests mostly wait for subprocesses, so use more workers than cores. A file's tests share fixtures.
PARALLEL := -n 4 --dist loadfile
RELEASED_COMMIT := 8210300
PUBLIC_PROTO := protos/rota/v1/schedule.proto

.PHONY: run demo test test-unit test-compose test-long lint lint-api check stubs bench bytecode

run: .venv/rota.installed
	$(BIN)/rota up

demo: .venv/rota.installed
	$(BIN)/rota demo

test: .venv/test.installed bytecode
	$(BIN)/pytest -q -rsf $(PARALLEL)

test-unit: .venv/test.installed
	$(BIN)/pytest -q -rsf -n auto tests/unit

test-compose: .venv/test.installed
	$(BIN)/pytest -q -rsf -m compose

test-long: .venv/test.installed bytecode
	$(BIN)/pytest -q -rsf $(PARALLEL) -m long

lint: .venv/lint.installed lint-api
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/lint-imports
	@fresh=$$(mktemp -d) && trap 'rm -r "$$fresh"' EXIT && $(call PROTOC,$$fresh) && \
		diff -rq -x __init__.py -x __pycache__ "$$fresh/rota/v1" src/rota/v1 || \
		{ echo "The stubs are stale: run make stubs."; exit 1; }

# A source archive or a shallow clone lacks the released commit. Only CI must have it.
lint-api: .venv/lint.installed
	@if ! git cat-file -e $(RELEASED_COMMIT) 2>/dev/null; then \
		echo "buf breaking was not run: commit $(RELEASED_COMMIT) is not in this checkout."; \
		test -z "$$CI"; \
	else \
		released=$$(mktemp -d) && trap 'rm -r "$$released"' EXIT && \
		git archive $(RELEASED_COMMIT) protos | tar -x -C "$$released" && \
		cp protos/buf.yaml "$$released/protos" && \
		$(BIN)/buf breaking $(PUBLIC_PROTO) --against "$$released/$(PUBLIC_PROTO)"; \
	fi

check: lint test

stubs: .venv/lint.installed
	$(call PROTOC,src)

bench: .venv/bench.installed bytecode
	$(BIN)/python -m bench

# If bytecode caching is disabled, each of hundreds of test processes would recompile the source.
bytecode: .venv/rota.installed
	$(BIN)/python -m compileall -q src services

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

.venv/rota.installed: pyproject.toml | $(BIN)/uv
	$(INSTALL) --compile-bytecode -e .
	touch $@

.venv/%.installed: .venv/rota.installed
	$(INSTALL) --compile-bytecode -e . --group $*
	touch $@
