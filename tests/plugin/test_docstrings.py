"""What `help` shows for the public names: every argument explained, and an example that runs."""

import doctest
import inspect
import re
import shutil
from importlib.util import find_spec
from pathlib import Path

import keras
import pytest

import rowwise
from rowwise.inference.trained import TrainedModel

MODEL_FILE = Path(__file__).parents[1] / "stored" / "format-6" / "model.rowwise"


def members(owner, *names):
    return {f"{owner.__name__}.{name}": getattr(owner, name) for name in names}


WITH_EXAMPLES = {
    **{name: getattr(rowwise, name) for name in rowwise.__all__ if name != "tpu"},
    **members(rowwise.tpu, *rowwise.tpu.__all__),
    **members(rowwise.CompositeOptimizer, "get_slot", "summary"),
    **members(rowwise.DropStaleGradientOptimizer, "read_step", "admit"),
    **members(rowwise.EmbeddingCollection, "call", "get_table"),
    **members(TrainedModel, "predict", "recommend", "similar", "build_index"),
    **members(TrainedModel, "user_vectors", "item_vectors", "export_vectors", "export_saved_model"),
}
# These are shown by the example of their class, or are hooks that only Rowwise calls.
WITHOUT_EXAMPLES = {
    **members(rowwise.DropStaleGradientOptimizer, "apply"),
    **members(rowwise.ModelFamily, "variables", "score", "tower", "tower_variables"),
    **members(rowwise.ModelFamily, "table_stddev", "first_value"),
}
PUBLIC = WITH_EXAMPLES | WITHOUT_EXAMPLES

IS_TENSORFLOW = keras.backend.backend() == "tensorflow"
CAN_RUN = {
    "rowwise.tpu.optimization_parameters": IS_TENSORFLOW,
    "TrainedModel.export_saved_model": IS_TENSORFLOW,
    "TrainedModel.export_vectors": find_spec("pyarrow") is not None,
    "TrainedModel.build_index": find_spec("faiss") is not None,
}


def docstring(name):
    """Return the name's own docstring. `inspect.getdoc` would accept an inherited one."""
    return inspect.cleandoc(PUBLIC[name].__doc__ or "")


@pytest.mark.parametrize("name", PUBLIC)
def test_every_argument_is_explained(name):
    thing = PUBLIC[name]
    signature = inspect.signature(thing.__init__ if inspect.isclass(thing) else thing)
    section = docstring(name).partition("\nArgs:\n")[2].partition("\n\n")[0]
    explained = re.findall(r"^    \**(\w+): \S", section, re.MULTILINE)
    assert sorted(explained) == sorted(signature.parameters.keys() - {"self"})


@pytest.mark.parametrize("name", [name for name in WITH_EXAMPLES if CAN_RUN.get(name, True)])
def test_the_example_prints_what_it_shows(name, tmp_path, monkeypatch):
    shutil.copy(MODEL_FILE, tmp_path)
    shutil.copy(MODEL_FILE.parents[1] / "format-8/model.rowwise", tmp_path / "next-item.rowwise")
    monkeypatch.chdir(tmp_path)
    test = doctest.DocTestParser().get_doctest(docstring(name), {"__name__": __name__}, name, "", 0)
    assert any(example.want for example in test.examples), f"{name} has no example with output."
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    assert not runner.run(test, out=report.append).failed, "".join(report)
