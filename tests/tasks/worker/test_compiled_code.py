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
