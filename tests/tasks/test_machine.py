"""Settings that come from the machine: its memory, and a home folder of any name."""

import psutil
import pytest

from rowwise_tasks.config import Config
from rowwise_tasks.jobs.service import Service
from rowwise_tasks.machine import usable_memory

GROUPS = {
    "version 2, capped above": ("0::/a/b", {"a/memory.max": "4096", "a/b/memory.max": "max"}, 4096),
    "version 2, in a container": ("0::/", {"memory.max": "4096\n"}, 4096),
    "version 1, under another name": (
        "3:cpu,cpuacct:/x\n2:memory:/docker/1f",
        {"memory/memory.limit_in_bytes": "4096"},
        4096,
    ),
    "version 1, with no cap": ("2:memory:/", {"memory/memory.limit_in_bytes": str(2**63)}, None),
}


@pytest.mark.parametrize("case", GROUPS)
def test_memory_is_the_least_of_the_machines_and_its_control_groups(tmp_path, case):
    groups, limits, expected = GROUPS[case]
    files = {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{x}": limits[x] for x in limits}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_memory(tmp_path) == (expected or psutil.virtual_memory().total)


@pytest.mark.parametrize("name", ["a%20b", "a b", "what?x=1", "#1 @ 100%", "é;,"])
def test_the_database_and_the_broker_lie_in_the_home_folder(tmp_path, name):
    config = Config(home=tmp_path / name)
    Service.open(config).database.engine.dispose()
    assert [x.name for x in tmp_path.iterdir()] == [name] and not list(config.warnings())
    assert {"rowwise.sqlite", "broker.sqlite"} <= {x.name for x in config.folder.iterdir()}


def test_a_database_that_an_earlier_release_put_elsewhere_is_pointed_out(tmp_path):
    Service.open(Config(home=tmp_path / "a b")).database.engine.dispose()
    ((_, warning),) = Config(home=tmp_path / "a%20b").warnings()
    assert str(tmp_path / "a b/rowwise.sqlite") in warning
