"""A script that lists the devices of one kind that the active runtime finds."""

import sys

from rowwise_tasks.worker import processes

if __name__ == "__main__":
    processes.load_runtime()
    from rowwise_tasks.training.runtime_api.active import runtime

    processes.answer(lambda: runtime.list_devices(sys.argv[1]))
