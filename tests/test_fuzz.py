"""The harnesses in fuzz/ still run, and their oracles hold on the seeds and near them."""

from importlib import import_module
from random import Random

import pytest

from fuzz import HARNESSES
from fuzz.mutation import mutated

MUTATIONS = 400


@pytest.mark.parametrize("name", HARNESSES)
def test_harness(name):
    harness, random = import_module(f"fuzz.{name}"), Random(1)
    inputs = [mutated(random.choice(harness.SEEDS), harness.SEEDS, random) for _ in range(MUTATIONS)]
    assert len(set(inputs)) > MUTATIONS / 2
    for data in (*harness.SEEDS, *inputs):
        harness.check(data)
