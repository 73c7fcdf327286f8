"""The `rowwise` command, run for real."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil

from tests.api import Api, until

ROWWISE = Path(sys.executable).with_name("rowwise")


def environment(folder, shares_code=True, **settings):
    if shares_code and not (link := folder / "home/compiled").exists():
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(os.environ["TEST_COMPILED_CODE"])
    named = {f"ROWWISE_{name.upper()}": str(value) for name, value in settings.items() if value}
    # As for users, each process optimizes its programs, and only a trainer caches them.
    shortcuts = "XLA_FLAGS", "JAX_COMPILATION_CACHE_DIR"
    inherited = {name: value for name, value in os.environ.items() if name not in shortcuts}
    return inherited | {"ROWWISE_HOME": str(folder / "home")} | named


def descendants(process, module):
    found = []
    for child in psutil.Process(process.pid).children(recursive=True):
        with suppress(psutil.Error):
            if module in " ".join(child.cmdline()):
                found.append(child)
    return found


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def running(env, *arguments, **options):
    with subprocess.Popen([ROWWISE, *arguments], env=env, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(90)
            finally:
                process.kill()


@contextmanager
def serving(folder, env, workers):
    log = folder / "serve.log"
    arguments = "serve", "--port", "0", "--workers", str(workers)
    with log.open("w") as output, running(env, *arguments, stderr=output) as process:
        url = until(lambda: re.search(r"http://[\d.]+:\d+", log.read_text()))[0]
        with httpx.Client(base_url=url, timeout=120, trust_env=False) as http:
            yield process, Api(http)
