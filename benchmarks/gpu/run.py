"""The device and the sizes of one run."""

from dataclasses import dataclass

from benchmarks.gpu.devices import Device
from benchmarks.workload import Workload


@dataclass(frozen=True)
class Run:
    device: Device
    tables: int
    rows: int
    rounds: int
    steps: int

    @property
    def workload(self) -> Workload:
        return Workload(self.tables, self.rows)

    def target(self, **limits: float) -> dict[str, float]:
        """A GPU's targets say nothing of a CPU."""
        return limits if self.device == "gpu" else {}


SIZES = {
    "gpu": Run("gpu", Workload.tables, Workload.rows, rounds=4, steps=320),
    "cpu": Run("cpu", tables=4, rows=5000, rounds=2, steps=20),
}
