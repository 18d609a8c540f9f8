PYTHON ?= python3
VENV ?= .venv
PEERS ?= .cache/peers
BIN := $(VENV)/bin

.PHONY: serve demo test lint dev peers bench
.DELETE_ON_ERROR:

serve: $(VENV)/.installed
	$(BIN)/warmlane serve $(ARGS)

demo: $(VENV)/.installed
	$(BIN)/warmlane demo $(ARGS)

test: dev
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile $(ARGS)

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

dev: $(VENV)/.installed-dev

# The gateways that the benchmarks compare with, each in an environment of its own.
peers: $(PEERS)/smg/.installed $(PEERS)/vllm-router/.installed $(PEERS)/litellm/.installed

bench: dev peers
	$(BIN)/python -m benchmarks.affinity --peers $(PEERS)
	$(BIN)/python -m benchmarks.overhead --peers $(PEERS) $(ARGS)

# Fresh secrets for compose.yaml.
.env:
	umask 077; for name in POSTGRES_PASSWORD VALKEY_PASSWORD GRAFANA_PASSWORD WARMLANE_ADMIN_KEY APP_KEY; do \
	  $(PYTHON) -c "import secrets; print('$$name=' + secrets.token_hex(24))"; \
	done > $@

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@ $(VENV)/.installed

$(PEERS)/%/.installed: benchmarks/peers/%.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@
