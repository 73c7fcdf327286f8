"""The device that a job trains on. Run as a module, it checks that a worker has one."""

import sys

import tensorflow as tf

from rowwise_tasks.errors import Refusal


def require(accelerator: str) -> None:
    """TensorFlow puts variables on the first GPU that it sees, and else on the CPU, unasked."""
    if not tf.config.list_physical_devices(accelerator.upper()):
        raise Refusal(
            f"TensorFlow finds no {accelerator.upper()} on this worker. Check its driver, and "
            f'install the libraries with: pip install ".[{accelerator}]"'
        )


if __name__ == "__main__":
    try:
        require(sys.argv[1])
    except Refusal as refusal:
        sys.exit(str(refusal))
