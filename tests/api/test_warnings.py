"""What a fit says when it has learned nothing, and what a failed one leaves alone."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fdepth
from support.common import TINY_FLAGS, TINY_OPTIONS

WARNING = "This fit is no better than a constant prediction"


@pytest.mark.parametrize("flags", [[], ["--no-holdout"]])
def test_a_fit_of_noise_says_first_that_it_is_no_better_than_a_constant(cli, flags):
    np.save("noise.npy", np.random.default_rng(0).random((64, 64)))
    assert cli("fit", "noise.npy", *TINY_FLAGS, *flags).out.startswith(WARNING)
    assert cli("fit", "noise.npy", *TINY_FLAGS, *flags, "--json").json["notes"][0].startswith(WARNING)


def test_a_fit_that_learns_has_no_warning(cli):
    assert WARNING not in cli("fit", "sawtooth_k1", *TINY_FLAGS).out


def test_a_diverged_fit_does_not_take_the_name():
    good = fdepth.fit("sawtooth_k1", name="best", **TINY_OPTIONS)
    with pytest.raises(fdepth.RunError, match="diverged"):
        fdepth.fit("sawtooth_k1", name="best", lr=1e9, **TINY_OPTIONS)
    assert fdepth.load("best").path == good.path


def test_pruning_everything_removes_the_searches_of_a_table(cli):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"shop": [f"s{i % 80}" for i in range(400)], "x": rng.random(400), "y": rng.random(400)})
    fdepth.fit(table, split="random", members=2, **TINY_OPTIONS | {"steps": 4, "encoding": "auto"})
    assert {"member", "reaches"} <= {path.name.partition("-")[0] for path in Path("results/memos").iterdir()}
    cli("cache", "prune", "--all", "--yes")
    assert not list(Path("results/memos").iterdir())
