"""The interface between the step, which is written in `keras.ops`, and the library that runs it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

from rowwise.arrays import Array
from rowwise.backends.portable import DistinctRows, Tensor, Variable
from rowwise.settings.optimizers import Shape
from rowwise_tasks.config import Backend
from rowwise_tasks.store.workers import Device

Loop = Callable[[Sequence[Tensor], int, int], Tensor]
"""A function that takes a window of stacked inputs, and runs its steps from `start` to `stop`.

It returns a loss for each position in the window, possibly before the device has computed them.
"""


class NewVariables(NamedTuple):
    """Variables that have just been made, grouped by whether they may be sharded."""

    by_row: Sequence[Variable]
    """The variables with an entry for each row of a stack, which may be sharded."""
    others: Sequence[Variable] = ()
    """The variables that every device holds whole."""


class Devices(ABC):
    """The device, or the devices, that hold a job's variables and run its compiled code.

    Attributes:
        accelerator: `cpu`, `gpu` or `tpu`.
        count: How many devices there are.
        shards: Into how many parts each table is split by rows.
        is_host: Whether the variables lie in this process's memory, where NumPy can view them.
        scatters_in_order: Whether a scatter adds its terms in the same order in every run. A GPU's
            threads add theirs as they come.
    """

    def __init__(self, accelerator: str, count: int, is_host: bool, shards: int = 1) -> None:
        self.accelerator, self.count = accelerator, count
        self.is_host, self.shards = is_host, shards
        self.scatters_in_order = accelerator != "gpu"

    @abstractmethod
    def create(self, make: Callable[[], NewVariables], given: Sequence[Variable] = ()) -> None:
        """Call `make`, and put its variables on these devices. It may read the `given` ones."""

    @abstractmethod
    def assign(self, variable: Variable, value: Array) -> None:
        """Set the whole of a variable."""

    @abstractmethod
    def read_rows(self, variable: Variable, rows: Array) -> Array:
        """Copy some rows of a variable to the host, and nothing else of it."""

    @abstractmethod
    def write_rows(self, variable: Variable, rows: Array, values: Array) -> None:
        """Set some distinct rows of a variable in place."""

    @abstractmethod
    def upload(self, arrays: Sequence[Array]) -> Sequence[Tensor]:
        """Copy arrays to the devices. The caller must not change them afterwards."""

    @abstractmethod
    def compile(
        self,
        function: Callable[..., Any],
        variables: Sequence[Variable] = (),
        assigns: bool = False,
    ) -> Callable[..., Any]:
        """Compile a function of tensors with XLA.

        Args:
            function: The function, which is traced once for each shape of its arguments.
            variables: The variables that it reads.
            assigns: Whether it also changes them. If not, another thread may read them meanwhile.
        """

    @abstractmethod
    def compile_loop(self, step: Callable[..., Tensor], variables: Sequence[Variable]) -> Loop:
        """Compile a loop over `step`, which takes one batch's inputs and returns its loss.

        The loop's bounds are arguments of the program. So one program runs any number of steps,
        and how they are grouped into calls changes no bit.
        """

    def split(self, examples: Tensor) -> Tensor:
        """Within compiled code, let the devices divide a tensor's first axis among themselves."""
        return examples


class Runtime(ABC):
    """The library that runs a step: TensorFlow or JAX.

    Making one claims no device, so an idle trainer holds no device memory.
    """

    name: Backend
    version: str

    @abstractmethod
    def set_threads(self, count: int) -> None:
        """Set the threads of one operation on a CPU. Call it before the first operation."""

    @abstractmethod
    def cache_compiled_code(self, folder: Path, threads: int) -> None:
        """Keep what is compiled in a folder, and look there first. Call it before any operation.

        XLA's code depends on the number of threads, so each number gets entries of its own.
        """

    @abstractmethod
    def list_devices(self, accelerator: str) -> list[Device]:
        """Describe the devices of one kind, or raise a `Refusal` if there is none."""

    @abstractmethod
    def device(self, accelerator: str = "cpu", index: int = 0) -> Devices:
        """Return one device, by its index among those of its kind."""

    @abstractmethod
    def on_cpu(self) -> AbstractContextManager[Any]:
        """Return a context in which operations that are not compiled run on the CPU."""

    @abstractmethod
    def value_and_grad(
        self, function: Callable[[Any], Tensor], sources: Any, scale: int = 1
    ) -> tuple[Tensor, Any]:
        """Return a function's value at a tree of tensors, and `scale` times its gradient there."""

    @abstractmethod
    def view(self, variable: Variable) -> Array:
        """Return a NumPy view of a variable on the host.

        Drop the view before the next step, which would otherwise have to copy the variable.
        """

    @abstractmethod
    def tensorfloat32(self, is_allowed: bool) -> AbstractContextManager[Any]:
        """Return a context that allows or forbids TensorFloat-32 in matrix products.

        It affects compiled code that is first called within it.
        """

    @abstractmethod
    def is_out_of_memory(self, error: BaseException) -> bool:
        """Return whether the error says that an allocation failed."""

    def int64(self) -> AbstractContextManager[Any]:
        """Return a context in which tensors may be 64-bit integers."""
        return nullcontext()

    def sparse_gradient(self, values: Tensor, rows: Tensor, shape: Shape) -> DistinctRows:
        """Wrap the gradient of a table's distinct rows, as the plugin's optimizers take it."""
        return DistinctRows(values, rows, shape)
