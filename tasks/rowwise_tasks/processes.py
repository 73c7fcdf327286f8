"""Child processes that cannot outlive their parent, however that dies."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import Any

from rowwise_tasks.config import Config

# A user's own Keras settings are for their own models. A `cpu` job keeps off the GPUs.
_TENSORFLOW = {
    "KERAS_BACKEND": "tensorflow",
    "CUDA_VISIBLE_DEVICES": "-1",
    "TF_CPP_MIN_LOG_LEVEL": "3",
}


def spawn(config: Config, module: str, *arguments: object, **options: Any) -> subprocess.Popen[str]:
    """Run a module in a fresh interpreter: a fork would hang once TensorFlow has run.

    Its standard input is a pipe, which closes when we die. Its own session keeps a terminal's
    Ctrl-C from it, so that we can stop it in good order.
    """
    return subprocess.Popen(
        # -P: a file in the working folder must not stand in for a module.
        [sys.executable, "-P", "-m", module, *map(str, arguments)],
        env=config.environment() | _TENSORFLOW,
        stdin=subprocess.PIPE,
        text=True,
        start_new_session=True,
        **options,
    )


def when_parent_is_gone(act: Callable[[], object]) -> None:
    def watch() -> None:
        while os.read(sys.stdin.fileno(), 1024):
            pass
        act()

    threading.Thread(target=watch, daemon=True).start()
