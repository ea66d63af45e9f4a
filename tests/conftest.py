import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.pop("COLUMNS", None)  # Summaries wrap to this width, and parallel test workers set it.
