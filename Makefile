# Each target makes the environment that it needs, in $(VENV).
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CPP := $(wildcard pdejax/kernels/cpp/*)
HEADERS = $(shell $(BIN)/python -c "import jax; print(jax.ffi.include_dir())")

.PHONY: demo test lint docs validate

demo: $(VENV)/.installed  ## The half-moon comparison, with its picture.
	$(BIN)/python -m experiments.half_moon --nosweep --audit=quick --num_seeds=2 --workdir=runs/demo

test: $(VENV)/.installed
	$(BIN)/python -m pytest -n 2 --dist=loadfile

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(CPP)
	$(CXX) -std=c++17 -fsyntax-only -Wall -Wextra -Wshadow -Werror -isystem $(HEADERS) $(filter %.cc,$(CPP))

docs: $(VENV)/.installed  ## The manual as a site, in build/site.
	$(BIN)/python -m pip install --quiet "pdejax[docs]"
	rm -rf build/manual && mkdir -p build/manual
	cp -R README.md LICENSE docs notebooks results build/manual
	$(BIN)/mkdocs build

validate: $(VENV)/.installed  ## The checks that take minutes each.
	$(BIN)/python -m pytest -m slow -v -s

$(VENV)/.installed: setup.cfg setup.py requirements.txt $(CPP)
	$(PYTHON) -c "import sys; sys.exit(sys.version_info < (3, 11) and 'pdejax needs Python 3.11 or later: make PYTHON=python3.11')"
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[test,lint]"
	touch $@
