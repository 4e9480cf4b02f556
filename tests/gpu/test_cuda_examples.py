import re
import runpy
import subprocess
from pathlib import Path

import numpy as np
import pytest

import opforge as of

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.needs(program="nvcc")
@pytest.mark.needs(program="g++")
@pytest.mark.parametrize("source", sorted(EXAMPLES.glob("*.cu")), ids=lambda path: path.name)
def test_every_instance_compiles_with_nvcc(source, tmp_path):
    script = source.with_name(f"{source.stem}_cuda.py").read_text()
    instances = re.findall(r'"(\w+<\w+>)"', script)
    uses = ", ".join(f"(void*){instance}" for instance in instances)
    unit = tmp_path / "unit.cu"
    unit.write_text(f'#include "{source}"\nvoid* kernels[] = {{{uses}}};\n')
    command = ["nvcc", "--ptx", "--Werror=all-warnings", unit, "--output-file", "unit.ptx"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert (tmp_path / "unit.ptx").read_text().count(".entry") == len(instances) == 2


def test_my_op(cupy, capsys):
    runpy.run_path(str(EXAMPLES / "my_op_cuda.py"), run_name="__main__")
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == "Tensor([6, 4], dtype=int32, device=cuda)"
    assert [line.split()[-1].rpartition(".")[2] for line in lines[2:6]] == [
        "cpu_to_cuda",
        "MyCuda",
        "cuda_to_cpu",
        "my",
    ]
    assert lines[6] == "[10.  8.]"
    assert "was not run" not in "".join(lines[7:])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(1,), (3, 300), (2, 2, 128), (0, 4), (4, 0)])
def test_rms_norm(cupy, dtype, shape):
    op = runpy.run_path(str(EXAMPLES / "rms_norm_cuda.py"))["RmsNorm"]
    random = np.random.default_rng(0)
    x, w = random.normal(size=shape[::-1]).astype(dtype).T, random.random(shape[-1], dtype)
    there = cupy.asarray(x), cupy.asarray(w)
    np.testing.assert_allclose(cupy.asnumpy(op(*there)), op(x, w), 1e-5, strict=True)
    for ours, theirs in zip(of.grad(op, (0, 1))(*there), of.grad(op, (0, 1))(x, w), strict=True):
        np.testing.assert_allclose(cupy.asnumpy(ours), theirs, 1e-4, 1e-5)
