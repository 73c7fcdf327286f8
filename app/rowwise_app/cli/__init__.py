"""The `rowwise` command."""

import sys


def main() -> None:
    """Run the command, or say what to install if the service's packages are missing."""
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
