"""Fuzzing of everything that reads what others wrote.

    pip install atheris
    python -m fuzz requests CORPUS_FOLDER -max_total_time=120   # and any other flag of libFuzzer's
    python -m fuzz requests crash-FILE                          # repeats one finding

A harness is a module with `SEEDS`, and a `check` that raises if an input is handled wrongly. An input is
the very body, stream or file, and its hash picks the edits and cuts. `tests/test_fuzz.py` runs each harness
on its seeds and on a few mutations, without atheris.
"""

HARNESSES = ("requests", "replies", "logs", "linting", "traces", "engines")
