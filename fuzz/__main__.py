import sys
from importlib import import_module
from pathlib import Path
from random import Random

import atheris

import fuzz
from fuzz.mutation import mutated

MAX_BYTES = 2**15


def main(name="", corpus="", *flags):
    if name not in fuzz.HARNESSES or not corpus:
        sys.exit(f"{fuzz.__doc__}\nHarnesses: {', '.join(fuzz.HARNESSES)}")
    with atheris.instrument_imports(include=["warmlane"]):
        harness = import_module(f"fuzz.{name}")
    if not (folder := Path(corpus)).is_file():
        folder.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(harness.SEEDS):
            (folder / f"seed-{number}").write_bytes(seed)

    def mutate(data, max_size, seed):
        random = Random(seed)
        if random.random() < 0.2:
            return atheris.Mutate(data, max_size)
        return mutated(data, harness.SEEDS, random)[:max_size]

    arguments = [sys.argv[0], corpus, f"-max_len={MAX_BYTES}", "-len_control=0", "-timeout=10", *flags]
    atheris.Setup(arguments, harness.check, custom_mutator=mutate)
    atheris.Fuzz()


main(*sys.argv[1:])
