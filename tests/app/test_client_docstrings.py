"""The client's docstrings explain every argument, and their examples run against the real API."""

import doctest
import inspect
import re
import time
from types import SimpleNamespace

import httpx
import pytest

from rowwise_app.client import ApiError, Client, calls
from rowwise_tasks.sweeps import running

METHODS = [x for part in Client.__mro__ for name, x in vars(part).items() if name[0] != "_"]
DOCUMENTED = [Client, ApiError, *METHODS]


@pytest.mark.parametrize("subject", DOCUMENTED, ids=lambda subject: subject.__name__)
def test_a_docstring_explains_each_argument_and_has_an_example(subject):
    docstring = inspect.getdoc(subject)
    section = docstring.partition("\nArgs:\n")[2].partition("\n\n")[0]
    explained = re.findall(r"^    \**(\w+): \S", section, re.MULTILINE)
    assert explained == [name for name in inspect.signature(subject).parameters if name != "self"]
    examples = doctest.DocTestParser().get_examples(docstring)
    assert re.search(rf"\b{subject.__name__}\b", "".join(each.source for each in examples))


def test_the_examples_run(api, service, train, monkeypatch, tmp_path):
    """Each example starts from the names that the class's example defines, as `Client` says."""

    def work(_seconds):
        for job in api.client.jobs(status="queued"):
            train(job)
        running.advance_all(service)

    def run(subject, names):
        parser, report = doctest.DocTestParser(), []
        test = parser.get_doctest(inspect.getdoc(subject), names, subject.__qualname__, None, 0)
        runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
        runner.run(test, out=report.append, clear_globs=False)
        for job in list(api.client.jobs(status="queued")):  # Or the next wait would train them.
            if job["sweep_id"]:
                api.client.cancel_sweep(job["sweep_id"])
            else:
                api.cancel(job)
        return test.globs, "".join(report)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(httpx, "Client", lambda **_: api.http)
    # There is no worker, so queued jobs are trained where the client would sleep between polls.
    monkeypatch.setattr(calls, "time", SimpleNamespace(sleep=work, monotonic=time.monotonic))
    names, failures = run(Client, {})
    assert not failures, failures
    failures = "".join(run(subject, names)[1] for subject in (ApiError, *METHODS))
    assert not failures, failures
