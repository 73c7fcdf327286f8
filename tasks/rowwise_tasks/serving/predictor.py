"""The predictor: a subprocess of the API that holds a runtime and the loaded models.

It reads frames on standard input, and writes frames on standard output: see `frames`.
"""

import json
import os
import sys
import threading
from importlib import import_module

from rowwise_tasks.config import Config
from rowwise_tasks.serving.frames import SWITCH_SECONDS, Json
from rowwise_tasks.worker import processes


def main() -> None:
    """Answer requests until the API closes standard input."""
    # Libraries may print, and standard output is the API's channel.
    channel, lock = os.fdopen(os.dup(sys.stdout.fileno()), "w"), threading.Lock()
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    def send(frame: Json) -> None:
        line = json.dumps(frame) + "\n"
        with lock:
            channel.write(line)
            channel.flush()

    with processes.loading_libraries():
        processes.load_runtime()  # Before Keras, which the next line imports.
        answerer = import_module("rowwise_tasks.serving.answering").Answerer(Config.load(), send)
    sys.setswitchinterval(SWITCH_SECONDS)
    for line in sys.stdin:
        (answerer.receive if (frame := json.loads(line)) else send)(frame)
    os._exit(0)  # A model may still be loading.


if __name__ == "__main__":
    main()
