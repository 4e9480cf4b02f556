"""What the tests use of JAX, under the names that its newest release has."""

import jax
import pytest

from opforge.bridges.jax.private import enable_x64
from opforge.releases import is_at_least

__all__ = ["enable_x64", "needs_jax", "set_mesh", "shard_map"]

set_mesh = jax.set_mesh if is_at_least("jax", "0.7.1") else jax.sharding.use_mesh


def needs_jax(release, feature, lost_in="0"):
    is_lacking = is_at_least("jax", lost_in) and not is_at_least("jax", release)
    return pytest.mark.skipif(is_lacking, reason=f"{feature} needs JAX {release}")


def shard_map(function, *, check_vma=True, **specs):
    if is_at_least("jax", "0.6.1"):
        return jax.shard_map(function, check_vma=check_vma, **specs)
    from jax.experimental.shard_map import shard_map

    return shard_map(function, check_rep=check_vma, **specs)
