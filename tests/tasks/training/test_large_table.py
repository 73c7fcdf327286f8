import gc
import tempfile
from pathlib import Path

import psutil
from filelock import FileLock

from benchmarks.gpu import large_table
from tests.servers import missing
from tests.tasks.training import kit


def test_rows_past_element_two_to_the_31_train_as_any_others():
    # The runtimes' tests run side by side, and there may be room for one such table alone.
    with FileLock(Path(tempfile.gettempdir(), "rowwise-large-table.lock")):
        if psutil.virtual_memory().available < 10e9:
            missing("A table of 2³¹ elements needs 10 GB of free memory.")
        error = large_table.largest_error(large_table.ROWS, kit.like_a_gpu())
        gc.collect()
    assert error <= large_table.TOLERANCE
