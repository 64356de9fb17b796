PYTHON ?= python3
BIN := .venv/bin
# Bytecode is written as it is needed: compiling all of it is half of an installation's time.
unexport PYTHONDONTWRITEBYTECODE
PIP := $(BIN)/pip install --quiet --no-compile --constraint constraints.txt
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt --editable

# torch 2.6 from PyPI brings gigabytes of CUDA. To test it too: make floors TORCH=torch==2.6.0
TORCH ?= $(shell grep ^torch constraints.txt)
QUICK ?= $(addprefix tests/,core recordings cli model storage figures queries training)
PAGES = README.md CHANGELOG.md CONTRIBUTING.md LICENSE NOTICE docs benchmarks/*.md
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder

.PHONY: demo check test pytest lint docs bench floors

demo: .venv/.base
	$(BIN)/elsewise demo --out demo

check: .venv/.test
	$(MAKE) --jobs 2 --output-sync lint pytest ARGS='-m "not slow"'

test: .venv/.test
	$(MAKE) --jobs 3 --output-sync lint docs pytest

pytest: .venv/.test
	$(PYTEST) $(ARGS)

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The pages keep their places, so that one link serves the clone and the site.
docs: .venv/.test
	rm -rf build/pages && mkdir -p build/pages
	tar -cf - $(PAGES) | tar -xf - -C build/pages
	$(BIN)/mkdocs build --strict

bench: .venv/.bench
	$(BIN)/python -m benchmarks $(ARGS)

# Old libraries call what their own newer dependencies deprecate.
floors: .floors/installed
	OMP_NUM_THREADS=1 .floors/bin/pytest -W ignore::DeprecationWarning $(QUICK)

# Every base dependency, and the extra `robots`, at exactly its declared lower bound.
.floors/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv --clear .floors
	.floors/bin/python -c 'import tomllib; p = tomllib.load(open("pyproject.toml", "rb"))["project"]; \
		print(*p["dependencies"], *p["optional-dependencies"]["robots"], sep="\n")' \
		| sed -e '/^torch/d' -e 's/>=/==/' > .floors/floors.txt
	.floors/bin/pip install --quiet --constraint .floors/floors.txt --editable ".[robots]" "$(TORCH)" \
		hypothesis pandas playwright pytest pytest-xdist scikit-learn xlsxwriter
	touch $@

# uv installs five times as fast, but only pip knows which build of torch the user has chosen.
$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(PIP) --no-deps torch uv

.venv/.base: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) .
	touch $@

.venv/.%: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) ".[$*]"
	touch $@
