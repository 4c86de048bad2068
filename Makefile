PYTHON ?= python3
VENV ?= .venv
QT ?= pyqt6
BIN := $(VENV)/bin
JOBS = QT_API=$(QT) PYTEST_QT_API=$(QT)
# Window tests always get a screen of their own where there is Xvfb.
SCREEN = $(if $(shell command -v xvfb-run),xvfb-run -a -s "-screen 0 2880x1620x24")
PYTEST = OMP_NUM_THREADS=1 $(SCREEN) $(1)/bin/pytest --numprocesses 2 --dist worksteal

# huggingface_hub 2.10 overflows on a huge timeout, so one above 600 seconds is capped.
ifdef HF_HUB_ETAG_TIMEOUT
override HF_HUB_ETAG_TIMEOUT := $(shell awk 'BEGIN { t = "$(HF_HUB_ETAG_TIMEOUT)" + 0; print (t > 600 ? 600 : t) }')
export HF_HUB_ETAG_TIMEOUT
endif

.PHONY: demo test test-oldest test-newest test-bounds gpu jobs lint benchmark setup

demo: setup
	$(BIN)/wsitx demo

test: lint
	$(call PYTEST,$(VENV))

test-bounds: test-oldest test-newest

test-oldest: RESOLUTION = lowest-direct
test-newest: RESOLUTION = highest
test-oldest test-newest: setup
	$(BIN)/pip install -q uv
	$(BIN)/uv venv -q --clear --python $(BIN)/python .venv-$@
	$(BIN)/uv pip install -q --python .venv-$@ --resolution $(RESOLUTION) -e ".[qt,dev]"
	$(call PYTEST,.venv-$@) $(or $(TESTS),-m gui)

# It installs nothing, so that it runs with no network.
gpu:
	OMP_NUM_THREADS=2 $(BIN)/python -m pytest --numprocesses 6 --dist worksteal -m "not gui"
	$(BIN)/python -m benchmarks gpu

jobs: setup
	$(BIN)/pip install -q "napari[$(QT)]"
	mkdir -p screenshots/dark screenshots/light
	$(JOBS) WSITX_SCREENSHOTS=screenshots/dark $(SCREEN) $(BIN)/pytest tests/test_jobs.py
	$(JOBS) WSITX_SCREENSHOTS=screenshots/light WSITX_TEST_THEME=light QT_SCALE_FACTOR=2 $(SCREEN) $(BIN)/pytest tests/test_jobs.py

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

benchmark: setup
	$(BIN)/pip install -q -e ".[benchmarks]"
	$(SCREEN) $(BIN)/python -m benchmarks $(ONLY)

setup:
	@sh scripts/system-packages.sh
	@$(MAKE) --no-print-directory -s $(VENV)/installed

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -e ".[qt,dev]"
	touch $@
