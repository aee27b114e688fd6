import os

from hypothesis import settings

# The tests run in parallel, so a thread pool in each would only crowd the cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")
