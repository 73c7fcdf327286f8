"""Opens the JAX devices that a job's spec asks for."""

from rowwise_tasks.training import placement
from rowwise_tasks.training.runtimes.jax import runtime
from rowwise_tasks.training.runtimes.jax.devices import Mesh
from rowwise_tasks.validation import accelerators


class Placement(placement.Placement):
    """A job's devices on JAX, as one mesh."""

    def open_devices(self) -> Mesh:
        accelerator, asked = self.spec.accelerator, accelerators.devices_asked(self.spec)
        if accelerator == "cpu" and asked:
            runtime.divide_cpu(asked)
        devices = runtime.find_devices(accelerator)
        self.require_devices(len(devices))
        if accelerator == "tpu":
            self.require_topology(hosts=1, cores=len(devices))
            self.do_without_sparsecore("This worker runs JAX, which does not use SparseCore")
        return Mesh(accelerator, devices[:asked], self.spec.distribution.strategy == "sharded")
