import os

from hypothesis import settings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
for name in [name for name in os.environ if name.startswith("ROWWISE_")]:
    del os.environ[name]  # A developer's own service must never receive a test's job.

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
