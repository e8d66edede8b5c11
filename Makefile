# Each target installs what it needs into .venv/. PYTHON=python3.12 selects the interpreter.

# INPUT is a literal file name: make does not expand it, and the shell reads it from the environment.
override INPUT := $(value INPUT)
export INPUT

SOURCED_ROS := $(if $(AMENT_PREFIX_PATH),$(shell command -v ros2))
JETSON := $(findstring tegra,$(shell uname -r) $(wildcard /etc/nv_tegra_release))
NVIDIA_GPU := $(shell nvidia-smi --list-gpus 2>/dev/null | grep '^GPU')

ifneq ($(SOURCED_ROS),)
# rclpy loads only in the Python that it was built for. Its path is the shebang of `ros2`.
PYTHON := $(lastword $(shell sed -n '1s/^..//p' "$(SOURCED_ROS)"))
else ifneq ($(JETSON),)
# NVIDIA builds PyTorch for JetPack's Python.
PYTHON := /usr/bin/python3
else
PYTHON := $(shell cat .python-version)
endif
VENV_OPTIONS := $(if $(SOURCED_ROS)$(JETSON),--system-site-packages)

BIN := .venv/bin
LOCAL_UV := $(if $(shell command -v uv),,.uv/bin/uv)
UV := $(or $(LOCAL_UV),uv)
PINS := requirements/constraints.txt
ifneq ($(JETSON),)
# NVIDIA's PyTorch needs the ABI of the system's NumPy, which rules out the pins.
# ONNX Runtime needs at least NumPy 1.22.
NUMPY = $(shell $(PYTHON) -c 'import numpy; print(max(numpy.__version__, "1.22.4"))')
VERSIONS = --excludes requirements/extras/cuda.txt numpy==$(NUMPY)
else
VERSIONS := --constraint $(PINS)
endif
INSTALL = $(UV) pip install --quiet --python $(BIN)/python $(VERSIONS)
# uv compiles no bytecode, so Python caches it for the modules that it imports.
unexport PYTHONDONTWRITEBYTECODE
# ROS's own pytest plugins do not load in the pinned pytest.
export PYTEST_DISABLE_PLUGIN_AUTOLOAD := 1
# test/conftest.py assigns the groups. The process limit bounds memory, as each one loads PyTorch.
XDIST_OPTIONS := -p xdist --numprocesses logical --maxprocesses 4 --dist loadgroup

# A stamp file is written last and named after a checksum of its inputs, so that an interrupted or
# outdated install is repeated.
REQUIREMENTS := $(wildcard requirements/*.txt requirements/extras/*.txt)
CHECKSUM := $(shell { pwd -P; echo $(PYTHON) $(VENV_OPTIONS); cat $(REQUIREMENTS) setup.py; } | cksum)
VENV := .venv/installed-$(firstword $(CHECKSUM))
CUDA := $(if $(JETSON),,$(if $(NVIDIA_GPU),$(VENV)-cuda))
ROS := $(if $(SOURCED_ROS),,$(VENV)-ros)
LAUNCH := $(and $(ROS),$(CMNET_DATA),$(shell test -d "$$CMNET_DATA/ros2_launch" && echo $(VENV)-launch))

# `make check-gpu PYTHON=...` installs nothing if that interpreter has these modules.
GPU_MODULES := cv2, numba, numpy, onnxruntime, pytest, safetensors, torch, typer
ifeq ($(origin PYTHON) $(filter check-gpu,$(MAKECMDGOALS)),command line check-gpu)
GPU_PYTHON := $(shell ORT_DISABLE_TELEMETRY=1 $(PYTHON) -c 'import $(GPU_MODULES)' >/dev/null 2>&1 && echo $(PYTHON))
endif

.PHONY: demo test lint types pytest test-install test-aarch64 check-gpu graphs pins venv

demo: $(VENV) $(ROS) $(CUDA)
	$(BIN)/cmnet demo $${INPUT:+-- "$$INPUT"}

test: lint
	@$(MAKE) --no-print-directory --jobs 2 types pytest

lint: venv
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo

types: venv
	$(BIN)/python -m mypy

pytest: venv
	$(BIN)/python -m pytest $(XDIST_OPTIONS)

test-install: venv | $(LOCAL_UV)
	$(INSTALL) --requirement requirements/packaging.txt
	$(BIN)/python -m pytest test/install

test-aarch64:
	test/aarch64/run.sh

check-gpu: CHECKED_PYTHON := $(or $(GPU_PYTHON),$(BIN)/python)
check-gpu: $(if $(GPU_PYTHON),,$(VENV)-test)
	@$(CHECKED_PYTHON) -c 'import sys; from cmnet_ros.engine.devices import get_cuda_unavailable_reason; sys.exit(get_cuda_unavailable_reason())'
	$(CHECKED_PYTHON) -m pytest $(wildcard test/engine/pytorch/test_cuda*.py)
	$(CHECKED_PYTHON) -m cmnet_ros bench cuda cuda-paper cuda-cameras cuda-memory

graphs: $(VENV)-test
	$(BIN)/python -m cmnet_ros.engine.cpu.graph_export

# The `study` extra is omitted, because test.txt lists the part of it that .venv/ gets.
pins: | $(LOCAL_UV)
	$(UV) pip compile --quiet --universal --python-version 3.10 --upgrade --no-annotate \
	  --custom-compile-command 'make pins' --output-file $(PINS) \
	  $(filter-out $(PINS) %/study.txt,$(REQUIREMENTS))

venv: $(ROS) $(LAUNCH) $(VENV)-test

# Run in /, because a pyenv shim fails here if the version in .python-version is not installed.
.uv/bin/uv:
	directory=$$PWD && cd / && python3 -m venv --clear "$$directory/.uv"
	.uv/bin/python -m pip install --quiet --constraint $(PINS) uv

$(VENV): | $(LOCAL_UV)
	$(UV) venv --quiet --clear --no-project --python $(PYTHON) $(VENV_OPTIONS) .venv
	$(INSTALL) pip --editable .
	@touch $@

$(VENV)-cuda: $(VENV) | $(LOCAL_UV)
	$(INSTALL) --requirement requirements/extras/cuda.txt
	@touch $@

$(VENV)-test: $(VENV) | $(LOCAL_UV)
	$(INSTALL) --requirement requirements/test.txt --requirement requirements/lint.txt
	@touch $@

$(VENV)-ros: $(VENV) | $(LOCAL_UV)
	@test "$$(uname -sm)" = 'Linux x86_64' || { echo 'The ROS wheels are for Linux on x86_64; install ROS 2 and source it' >&2; exit 1; }
	$(INSTALL) --requirement requirements/ros.txt
	@touch $@

# launch_ros imports composition_interfaces, which has no wheel. Only composable nodes use it.
$(VENV)-launch: $(ROS) | $(LOCAL_UV)
	$(INSTALL) --requirement requirements/launch.txt
	$(INSTALL) --no-deps "$$CMNET_DATA"/ros2_launch/*.whl
	cd .venv/lib/python3*/site-packages && mkdir -p composition_interfaces && \
	  echo 'class LoadNode: Request = None' > composition_interfaces/srv.py
	@touch $@
