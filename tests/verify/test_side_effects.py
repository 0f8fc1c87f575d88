"""Python that tracing cannot record is refused, unless it makes no difference."""

import io
import logging
import random

import numpy as np
import pytest
import torch

import depute
from tests.helpers.common import Fn, assert_close, assert_runs

X = torch.tensor([[1.0, -2.0, 0.5]])


@pytest.mark.parametrize("draw", [lambda: random.random(), lambda: np.random.uniform()])
def test_a_rare_branch_on_a_random_number(draw):
    random.seed(0), np.random.seed(0)
    with pytest.raises(depute.AccuracyError, match="NumPy's random numbers"):
        depute.export(Fn(lambda x: -x if draw() < 0.05 else x + 1), (X,))
    assert_runs(Fn(lambda x: x + (draw() < 2)), (X,))


def assigns(x, cache):
    cache["h"] = cache["h"] + x
    return cache["h"].sin()


def appends(x, cache):
    cache["past"].append(x * 2)
    return sum(cache["past"])


def delays(x, cache):
    y, cache["h"] = x + cache["h"], x
    return y


def counts(x, cache):
    cache["position"] += 1
    return x * cache["position"]


@pytest.mark.parametrize("step", [assigns, appends, delays, counts])
def test_state_in_an_input_is_refused(step):
    cache = {"h": X * 3, "past": [X * 2, X * 4], "position": 2}
    with pytest.raises(depute.AccuracyError, match=r"assigns to its input args\[1\]\['"):
        depute.export(Fn(step), (X, cache))
    assert torch.equal(cache["h"], X * 3) and len(cache["past"]) == 2


def test_harmless_assignments_to_an_input():
    def normalizes(batch):
        batch["image"] = batch["image"] / 255
        return batch["image"].sin()

    def returns(x, cache):
        cache["h"] = cache["h"] + x
        return torch.stack([x, cache["h"]])

    [note] = depute.export(Fn(normalizes), ({"image": X},)).report.notes
    assert "assigns to its input args[0]['image']" in note
    assert depute.export(Fn(returns), (X, {"h": X * 2})).report.notes


def test_a_branch_on_a_value_inside_a_try():
    def repairs(x):
        try:
            if x.isnan().any():
                x = x.nan_to_num()
        except Exception:
            return x * 1
        return x * 1

    with pytest.raises(depute.AccuracyError, match=r"(?s)inside a `try`.*if x.isnan\(\).any\(\)"):
        depute.export(Fn(repairs), (X,))


def test_logging_a_value_is_not_a_branch(monkeypatch):
    def logs(x):
        logger.warning("%d are positive", (x > 0).sum())
        return x * 2

    logger = logging.Logger("model")
    logger.addHandler(logging.StreamHandler(io.StringIO()))
    monkeypatch.setattr(logging, "raiseExceptions", False)
    assert_close(depute.load(depute.export(Fn(logs), (X,)).buffer).run(X), X * 2)
