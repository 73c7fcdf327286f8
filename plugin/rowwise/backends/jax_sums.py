"""Sums the gradients of repeated ids on JAX, with the same bits in every run.

Both functions return ids and their sums. XLA needs fixed shapes, so the ids are padded with
`past_the_end`, which is the table's number of rows.
"""

import jax
from jax import numpy as jnp

from rowwise.backends.portable import Tensor


def sum_on_cpu(ids: Tensor, rows: Tensor, past_the_end: int) -> tuple[Tensor, Tensor]:
    """Sum with one scatter, which a CPU runs in a fixed order."""
    distinct, inverse = _distinct(ids, past_the_end)
    return distinct, jax.ops.segment_sum(rows, inverse, len(distinct))


def sum_on_device(ids: Tensor, rows: Tensor, past_the_end: int) -> tuple[Tensor, Tensor]:
    """Sum with a sort and a segmented scan.

    A GPU's scatter adds in any order, and is several times slower when XLA must fix the order. A
    scan's order is always the same.
    """
    ids = jnp.minimum(jnp.where(ids < 0, ids + past_the_end, ids), past_the_end)
    order = jnp.argsort(ids, stable=True)
    ids, sums = ids[order], rows[order]
    by_row, positions = (..., *[None] * (rows.ndim - 1)), jnp.arange(len(ids))
    # After each pass, a position holds the sum of twice as many of its id's terms as before.
    for power in range(max(len(ids) - 1, 0).bit_length()):
        is_same = (jnp.roll(ids, -(1 << power)) == ids) & (positions + (1 << power) < len(ids))
        sums += jnp.where(is_same[by_row], jnp.roll(sums, -(1 << power), axis=0), 0)
    is_first = (jnp.roll(ids, 1) != ids) | (positions == 0)
    return jnp.where(is_first, ids, past_the_end), jnp.where(is_first[by_row], sums, 0)


def _distinct(ids: Tensor, past_the_end: int) -> tuple[Tensor, Tensor]:
    """Return the distinct ids, padded with `past_the_end`, and each given id's index in them."""
    count, size = len(ids), min(len(ids), past_the_end + 1)
    bits = count.bit_length()
    if not count or past_the_end >> (32 - bits):
        return jnp.unique(ids, return_inverse=True, size=size, fill_value=past_the_end)
    # On a CPU, XLA sorts one array six times as fast as a pair. So each id carries its position.
    ids = jnp.minimum(jnp.where(ids < 0, ids + past_the_end, ids).astype("uint32"), past_the_end)
    packed = jnp.sort(ids << bits | jnp.arange(count, dtype="uint32"), stable=False)
    ordered, positions = (packed >> bits).astype("int32"), packed & (1 << bits) - 1
    ranks = jnp.cumsum(jnp.append(0, ordered[1:] != ordered[:-1]), dtype="int32")
    distinct = jnp.full(size, past_the_end, "int32").at[ranks].set(ordered)
    return distinct, jnp.zeros(count, "int32").at[positions].set(ranks)
