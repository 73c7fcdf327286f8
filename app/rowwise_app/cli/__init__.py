"""The `rowwise` command."""

import atexit
import gc
import sys


def main() -> None:
    """Run the command, or say what to install if the service's packages are missing."""
    # Much of a short command would go on collecting garbage among libraries, on loading and exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    try:
        from rowwise_app.cli.commands import run
    except KeyboardInterrupt:
        sys.exit(130)
    except ModuleNotFoundError as error:
        sys.exit(
            f"The rowwise command needs the service's packages, and {error.name} is missing. "
            'In the project\'s folder, run: pip install ".[service]"'
        )
    run()
