"""What tells one build of the loops from another."""

import hashlib
from pathlib import Path

from opforge.native import pruning, target
from opforge_ops import windows


def _digest() -> bytes:
    digest = hashlib.sha256(repr(target.FACTS).encode())
    package = Path(__file__).parents[1]
    others = [Path(str(module.__file__)) for module in (windows, pruning, target)]
    for path in [*others, *sorted([*package.glob("*jobs.py"), *package.glob("*/*.py")])]:
        digest.update(path.read_bytes())
    return digest.digest()


DIGEST = _digest()
"""Of what the code depends on: the CPU, the version of LLVM and the loops' sources."""
