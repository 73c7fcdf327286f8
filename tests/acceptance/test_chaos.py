import pytest

from tests.acceptance import chaos
from tests.acceptance.cluster import STACKS

pytestmark = pytest.mark.long


@pytest.mark.parametrize("stack", STACKS)
def test_one_fault_of_each_kind_loses_and_changes_nothing(tmp_path, stack):
    kinds = chaos.KINDS[:2] if stack == "sqlite" else chaos.KINDS[2:]
    report = chaos.run(stack, tmp_path, seed=1, kills=4, epochs=200, jobs_in_flight=2, kinds=kinds)
    assert not any(report["wrong"].values()), report
    assert report["attempts"].total() > report["jobs"].total()
