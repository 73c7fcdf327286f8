import pytest

from rowwise_app.cli import spec_file
from rowwise_tasks.errors import Refusal


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("spec.json", '{\r\n\t"name": "2024-01-01",\r\n\t"rate": 4e-6, "column": "no"\r\n}'),
        ("spec.YML", "# é\r\nname: 2024-01-01\r\nrate: 4e-6\r\ncolumn: no\r\n"),
    ],
)
def test_a_spec_reads_as_it_was_typed(tmp_path, name, text, encoding):
    (tmp_path / name).write_bytes(text.encode(encoding))
    assert spec_file.read(tmp_path / name) == {"name": "2024-01-01", "rate": 4e-6, "column": "no"}


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.json", '{"a": 1,\n}', "line 2"),
        ("a.json", '{"a": 1, "a": 2}', "'a' appears twice"),
        ("a.yaml", "a: 1\na: 2", "duplicate key"),
        ("a.yaml", "a: !!python/name:os.getcwd", "python/name"),
        ("a.yaml", "", "must hold an object"),
    ],
)
def test_a_faulty_spec_is_refused_with_the_cause(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(Refusal, match=cause):
        spec_file.read(tmp_path / name)
