# Each target sets up the virtual environment that it needs.
PYTHON ?= python3
CONDA ?= micromamba

.PHONY: demo test lint test-peers test-oldest test-gpu docs benchmark benchmark-gpu clean

demo: .venv-demo/ready
	@.venv-demo/bin/python examples/my_op.py

# Dozens of tests start a Python, which without cached bytecode compiles opforge anew. The workers
# fill the cores already, so BLAS's own threads would only spin.
test: .venv/ready
	PYTHONDONTWRITEBYTECODE= OPENBLAS_NUM_THREADS=1 \
	    .venv/bin/python -m pytest -rfEs --numprocesses=auto --maxprocesses=4

lint: .venv/ready
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

# Against TensorFlow, PyTorch, JAX and the other peers, which take some gigabytes.
test-peers: .venv-peers/ready
	.venv-peers/bin/python -m pytest tests/peers

# The bridges, on the oldest releases that the extras admit. ONNX's tests get their own process,
# since this build of PyTorch can crash in its ONNX exporter if TensorFlow was imported first.
test-oldest: .venv-oldest/ready
	.venv-oldest/bin/python -m pytest -rfEs tests/peers/onnx --ignore-glob='*pretrained*'
	.venv-oldest/bin/python -m pytest -rfEs tests/peers/bridges tests/peers/test_release.py \
	    $(addprefix tests/peers/native/test_,torch.py xla.py tensorflow_ops.py)

# On an NVIDIA GPU. Without one, those tests skip and say why.
test-gpu: .venv-gpu/ready
	.venv-gpu/bin/python -m pytest -rs tests/gpu

benchmark-gpu: .venv-gpu/ready
	.venv-gpu/bin/python benchmarks/gpu.py

benchmark: .venv-peers/ready
	set -e; for script in benchmarks/[a-z]*.py; do .venv-peers/bin/python $$script; done

docs: .venv/ready
	.venv/bin/opforge docs opforge_ops --output docs/ops.md
	.venv/bin/python scripts/api_reference.py

clean:
	rm -rf .venv .venv-demo .venv-peers .venv-oldest .venv-gpu dist

# PyTorch comes from conda-forge, since PyPI's build for Linux brings gigabytes of CUDA.
.venv-oldest/ready: pyproject.toml
	$(CONDA) create --quiet --yes --prefix $(CURDIR)/$(@D) --channel conda-forge \
	    python=3.11 pip pytorch-cpu=2.9.1
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --editable ".[test,oldest]"
	@touch $@

.venv-demo/ready: TARGET = .
.venv/ready: TARGET = .[test,lint]
.venv-peers/ready: TARGET = .[test,peers]
.venv-gpu/ready: TARGET = .[test,peers,cuda]
%/ready: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/python -m pip install --quiet --disable-pip-version-check --editable "$(TARGET)"
	@touch $@
