PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
NODE := node_modules/.bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile
# pip compiles nothing here, so Python must keep what it compiles, or every start takes seconds more.
unexport PYTHONDONTWRITEBYTECODE
KERNELS := $(shell find kernels -name '*.cpp' -o -name '*.h')
ALL_CPP := $(KERNELS) $(wildcard bench/*.cpp tests/kernels/*.cpp)

.PHONY: serve test test-llamacpp test-clients test-browser test-cluster test-fuzz test-package
.PHONY: test-arm test-sanitizers lint format docs vendor clean

# Pass a model and flags like this: make serve ARGS="model.gguf --port 8080"
serve: $(VENV)/.built
	$(BIN)/sayso serve $(ARGS)

test: $(VENV)/.test
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile $(ARGS)

# Real client libraries against a real server. SAYSO_PYTHON runs the server instead of .venv.
test-clients: $(VENV)-clients/.installed $(VENV)-fastchat/.installed $(if $(SAYSO_PYTHON),,$(VENV)/.built)
	SAYSO_PYTHON="$(or $(SAYSO_PYTHON),$(abspath $(BIN)/python))" $(VENV)-clients/bin/python -m pytest tests/clients $(ARGS)

# An environment of their own keeps the clients' pins apart from the server's.
$(VENV)-clients/.installed: tests/clients/requirements.txt tests/clients/requirements-no-deps.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --no-compile -r tests/clients/requirements.txt
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --no-compile --no-deps -r tests/clients/requirements-no-deps.txt
	@touch $@

# FastChat's servers stream only under pydantic 1.
$(VENV)-fastchat/.installed: tests/clients/requirements-fastchat.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --no-compile -r $<
	@touch $@

# The first run compiles libllama, which takes about ten minutes; pip keeps the wheel.
test-llamacpp: $(VENV)/.test $(VENV)/.llamacpp
	$(BIN)/python -c 'import llama_cpp'
	$(BIN)/python -m pytest tests/runtimes $(ARGS)

# The playground, in the chromium on PATH.
test-browser: $(VENV)/.test $(VENV)/.test-browser
	$(BIN)/python -m pytest tests/browser $(ARGS)

# Ray gets a network with only loopback, so the model must be fetched first.
test-cluster: $(VENV)/.test $(VENV)/.ray
	$(BIN)/sayso inspect >/dev/null
	unshare --net --map-root-user sh -c 'ip link set lo up && exec $(BIN)/python -m pytest tests/cluster $(ARGS)'

test-fuzz: $(VENV)/.test $(VENV)/.test-fuzz
	$(BIN)/python -m pytest tests/fuzz $(ARGS)

# Builds and installs the package as users do, with each of these Pythons.
PYTHONS ?= $(PYTHON)
test-package:
	tests/package.sh $(PYTHONS)

# The kernels' tests under qemu. On Debian as root, this installs qemu and a cross compiler.
test-arm: $(VENV)/.cmake
	tests/kernels/arm.sh $(abspath $(BIN)/python) $(ARGS)

test-sanitizers: $(VENV)/.test $(VENV)/.cmake
	tests/kernels/sanitizers.sh $(abspath $(BIN)/python) $(ARGS)

lint: $(VENV)/.lint $(NODE)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(ALL_CPP)
	$(BIN)/lint-imports
	$(NODE)/biome check --error-on-warnings
	$(NODE)/tsc
	node src/sayso/web/vendor/update.mjs --check

format: $(VENV)/.lint $(NODE)/.installed
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	$(BIN)/clang-format -i $(ALL_CPP)
	$(NODE)/biome check --write

# Writes docs/fields.md from the descriptions of the fields.
docs: $(VENV)/.built
	$(BIN)/python -m tests.support.fields_page

# Copies the playground's libraries, at the versions in package.json, into the source.
vendor:
	npm install --ignore-scripts
	node src/sayso/web/vendor/update.mjs

$(NODE)/.installed: package.json package-lock.json
	npm ci --ignore-scripts
	@touch $@

clean:
	rm -rf $(VENV) $(VENV)-clients $(VENV)-fastchat build node_modules

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "sayso needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.built: pyproject.toml CMakeLists.txt $(KERNELS) | $(BIN)/python
	@echo "Installing dependencies and compiling the kernels (about a minute)..."
	$(INSTALL) --editable . --config-settings cmake.define.SAYSO_INSTRUCTION_SETS=runnable
	@touch $@

# pip builds in an environment of its own, but these builds call CMake directly.
$(VENV)/.cmake: pyproject.toml | $(BIN)/python
	$(INSTALL) cmake ninja $$($(BIN)/python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["build-system"]["requires"])')
	@touch $@

# The libraries of one extra, without compiling the kernels again.
$(VENV)/.%: pyproject.toml | $(VENV)/.built
	$(INSTALL) $$($(BIN)/python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"]["$*"])')
	@touch $@
