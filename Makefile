PYTHON ?= python3
VENV ?= .venv
READY := $(VENV)/.ready

.PHONY: demo test lint install

demo: $(READY)
	$(VENV)/bin/isvqa demo

# Many tests wait for a server or a browser, so a third worker pays even on two cores.
test: $(READY)
	OMP_NUM_THREADS=1 $(VENV)/bin/pytest --numprocesses 3 --dist loadfile

lint: $(READY)
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy

install: $(READY)

# torch goes in first, so that a build of it that pip is set up to find is the one that stays.
$(READY): pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install $$(grep '^torch==' constraints.txt)
	$(VENV)/bin/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@
