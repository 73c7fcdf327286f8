"""It needs 10 GB, so `make test-long` runs it once the other tests have ended."""

import psutil

from benchmarks.gpu import large_table
from tests.servers import missing
from tests.tasks.training import kit


def test_rows_past_element_two_to_the_31_train_as_any_others():
    if psutil.virtual_memory().available < 10e9:
        missing("A table of 2³¹ elements needs 10 GB of free memory.")
    assert large_table.largest_error(large_table.ROWS, kit.like_a_gpu()) <= large_table.TOLERANCE
