VENV ?= .venv
BIN := $(VENV)/bin
HAS_DISPLAY := $(DISPLAY)$(WAYLAND_DISPLAY)

.PHONY: demo test soak lint bench docs dist manifest

demo: $(VENV)/.app
	$(if $(HAS_DISPLAY),scripts/with-display) $(BIN)/volio demo

test: $(VENV)/.test
	scripts/with-display $(BIN)/pytest $(ARGS)

soak: $(VENV)/.test
	$(BIN)/python tests/support/soak.py $(ARGS)

lint: $(VENV)/.test $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/check_docstrings.py
	$(BIN)/npe2 validate napari.yaml

bench: $(VENV)/.bench
	$(BIN)/pip install --quiet pyklb || echo "pyklb does not build here, so it is left out."
	scripts/with-display $(BIN)/python benchmarks/run.py $(ARGS)

docs: $(VENV)/.lint
	$(BIN)/mkdocs build --strict

manifest: $(VENV)/.app
	$(BIN)/python scripts/write_manifest.py

dist: $(VENV)/.lint
	$(BIN)/python -m build

$(VENV)/.app: pyproject.toml
	test -x $(BIN)/pip || scripts/make-venv $(VENV)
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	$(BIN)/pip install --quiet --editable '.[qt]'
	touch $@

$(VENV)/.test $(VENV)/.lint $(VENV)/.bench: $(VENV)/.app
	$(BIN)/pip install --quiet --editable '.[qt]' --group $(subst .,,$(@F))
	touch $@
