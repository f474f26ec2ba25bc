PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install demo test bench bench-gpu bench-quality profiles

install: $(INSTALLED)

$(INSTALLED): setup.cfg
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev,launchers,tensorboard]"
	$(BIN)/python -m pip install --quiet --editable ".[litert]" || echo "LiteRT is left out here."
	touch $@

DEMO := outputs/demo-$(shell date +%Y%m%d-%H%M%S)

demo: $(INSTALLED)
	$(BIN)/proxyless search out=$(DEMO)/search
	$(BIN)/proxyless retrain arch=$(DEMO)/search out=$(DEMO)/retrain
	$(BIN)/proxyless export model=$(DEMO)/retrain out=$(DEMO)/export
	$(BIN)/proxyless report run=$(DEMO) out=$(DEMO)/report

test: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest

# DATA is a folder that holds flowers/ and cifar10/. bench-quality downloads fashion_mnist/ into it.
bench: $(INSTALLED)
	$(BIN)/python -m benchmarks $(if $(DATA),--data "$(DATA)")

bench-gpu: $(INSTALLED)
	$(BIN)/python -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'No CUDA device.')"
	$(BIN)/pytest tests/test_cuda.py
	$(BIN)/python -m benchmarks --repeats 1 gpu
	$(BIN)/proxyless profile device=gpu space=proxyless

SUITES ?= flowers cifar10 fashion_mnist

bench-quality: $(INSTALLED)
	for suite in $(SUITES); do $(BIN)/python -m benchmarks.quality $$suite --data "$(DATA)" || exit; done

# Refits the built-in phone profiles. TABLES is a folder with the authors' YAML tables.
PROFILES := src/proxyless_cli/latency/profiles
FITS := outputs/profiles-$(shell date +%Y%m%d-%H%M%S)

profiles: $(INSTALLED)
	$(BIN)/proxyless profile "table=$(TABLES)/mobile_trim.yaml" out=$(FITS)/pixel1 \
		"credit=Google Pixel 1: fitted to mobile_trim.yaml, measured by Cai, Zhu and Han for ProxylessNAS (han-cai/files)"
	$(BIN)/proxyless profile "table=$(TABLES)/note10_*.yaml" out=$(FITS)/note10 \
		"credit=Samsung Galaxy Note10: fitted to the tables of Once-for-All by Cai et al. (mit-han-lab/once-for-all, MIT licence)"
	cp $(FITS)/pixel1/profile.json $(PROFILES)/pixel1.json
	cp $(FITS)/note10/profile.json $(PROFILES)/note10.json
