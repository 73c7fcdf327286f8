import io
import json
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rowwise_app.api import row_bodies
from rowwise_tasks.data import json_text
from rowwise_tasks.errors import Invalid

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    st.lists(st.dictionaries(st.text(), VALUES, max_size=3), max_size=4),
    VALUES,
    st.sampled_from([None, 1]),
    st.integers(1, 40),
)
def test_a_body_parses_as_a_whole_one_wherever_its_pieces_end(rows, other, indent, piece):
    body = json.dumps({"k": other, "rows": rows}, indent=indent).encode()
    with patch.object(json_text, "_PIECE", piece):
        rest, lists = row_bodies.split(io.BytesIO(body))
        with pytest.raises(Invalid, match="is not JSON"):
            row_bodies.split(io.BytesIO(body[: -1 - piece % (len(body) - 1)]))
    assert json.loads(rest) == {"k": other, "rows": []}
    assert list(map(json.loads, lists["rows"])) == rows
