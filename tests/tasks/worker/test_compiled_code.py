import os

from rowwise_tasks.config import Config
from rowwise_tasks.worker import compiled_code


def test_code_is_kept_apart_by_its_library_and_flags_and_for_two_periods(tmp_path, monkeypatch):
    config, folders = Config(home=tmp_path), []
    for period in range(3):
        monkeypatch.setattr(compiled_code, "_period", lambda period=period: period)
        folders.append(compiled_code.folder_for(config, "keras"))
        folders[-1].mkdir(parents=True)
    compiled_code.prune(config)
    assert [folder.exists() for folder in folders] == [False, True, True]
    assert compiled_code.folder_for(config, "keras") == folders[-1]
    assert compiled_code.folder_for(config, "numpy") != folders[-1]
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_max_isa=AVX")
    assert compiled_code.folder_for(config, "keras") != folders[-1]


def test_changed_kernels_get_a_new_folder(tmp_path, monkeypatch):
    assert (compiled_code._KERNELS / "rows.py").exists()
    monkeypatch.setattr(compiled_code, "_KERNELS", tmp_path)
    (source := tmp_path / "rows.py").touch()
    before = compiled_code.folder_for(Config(home=tmp_path), "keras")
    os.utime(source, (0, 0))
    assert compiled_code.folder_for(Config(home=tmp_path), "keras") != before


def test_tensorflow_is_not_pointed_at_a_folder_that_cannot_take_its_code(tmp_path, monkeypatch):
    assert "TF_XLA_FLAGS" in compiled_code.environment(tmp_path / "new")
    (tmp_path / "file").touch()
    assert "TF_XLA_FLAGS" not in compiled_code.environment(tmp_path / "file/new")
    monkeypatch.setattr(compiled_code, "_ROOM", 1 << 60)
    assert "TF_XLA_FLAGS" not in compiled_code.environment(tmp_path / "new")
