"""Both versions of the digest, against their definitions in the manual."""

import hashlib
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rowwise_tasks.store.digests import BlockDigest, Digest


def digest_of(digest, array, cuts=(), rows=None):
    pieces = np.split(np.atleast_1d(array if rows is None else array[rows]), sorted(cuts))
    list(digest.of("x", array.dtype.name, array.shape, pieces, rows))
    return digest.finish()


def heading(array):
    return json.dumps(["x", "float32", array.shape]).encode()


def test_version_1_hashes_the_bytes():
    array = np.arange(6, dtype="f").reshape(3, 2)
    expected = hashlib.sha256(heading(array) + array.tobytes()).hexdigest()
    assert digest_of(Digest(), array, [1]) == expected


@pytest.mark.parametrize(
    ("shape", "words"), [((), 128), ((300,), 128), ((9, 32), 128), ((70, 3), 96), ((3, 200), 200)]
)
def test_version_2_hashes_a_checksum_of_each_block(shape, words):
    array = np.asarray(np.random.default_rng(0).normal(size=shape), "f")
    factors = np.frombuffer(hashlib.shake_128(b"rowwise").digest(8 * words), "<u8").tolist()
    values, text = array.reshape(-1).view("<u4").tolist(), heading(array)
    for start in range(0, len(values), words):
        checksum = sum(x * y for x, y in zip(values[start:], factors, strict=False))
        text += (checksum % 2**64).to_bytes(8, "little")
    assert digest_of(BlockDigest(), array, [1]) == hashlib.sha256(text).hexdigest()


@given(
    width=st.sampled_from([1, 3, 32, 200]),
    changed=st.sets(st.integers(0, 300)),
    cuts=st.lists(st.integers(0, 301)),
)
def test_reading_only_the_changed_blocks_gives_the_digest_of_all(width, changed, cuts):
    array, digest = np.ones((301, width), "f"), BlockDigest()
    before, changed = digest_of(digest, array), np.int32(sorted(changed))
    array[changed, -1] *= -1
    rows = digest.rows_to_read("x", array.shape, changed)
    after = digest_of(digest, array, cuts, rows)
    assert after == digest_of(BlockDigest(), array)
    assert (after != before) == bool(len(changed))
    assert len(rows) <= len(changed) * max(1, 128 // width)
