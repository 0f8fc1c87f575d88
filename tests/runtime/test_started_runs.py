"""Runs that are started and then awaited. long_runs.c does the same from C."""

import asyncio

import pytest
import torch

import depute
from tests.helpers.common import Fn


@pytest.fixture
def summing():
    """Each run adds its input to a buffer, so the outputs show the order of the runs."""
    model = Fn(lambda self, x: self.total.mul_(2).add_(x).clone(), total=torch.zeros(1))
    return depute.load(depute.export(model, (torch.ones(1),), partitioners=[]).buffer)


def test_runs_take_place_in_order_and_run_waits_for_them(summing):
    started = [summing.start(torch.tensor([x])) for x in (1.0, 2.0, 3.0)]
    assert summing.run(torch.zeros(1))[0] == 22
    assert [run.result(0)[0] for run in started] == [1, 4, 11]


def test_a_failed_run_raises_when_it_is_awaited_and_later_ones_go_on(summing):
    async def main():
        wrong, right = (asyncio.wrap_future(summing.start(torch.ones(n))) for n in (2, 1))
        with pytest.raises(depute.InputError, match=r"\[2\]"):
            await wrong
        return await right

    assert asyncio.run(main())[0] == 1


def test_cancelling_stops_every_started_run_and_no_later_one():
    def count(end):
        return torch.while_loop(lambda i: i < end, lambda i: (i + 1,), (torch.zeros_like(end),))

    module = depute.load(depute.export(Fn(count), (torch.tensor(3),), partitioners=[]).buffer)
    endless = [module.start(torch.tensor(2**62)) for _ in range(3)]
    module.cancel()
    later = module.start(torch.tensor(5))
    assert [type(run.exception(60)) for run in endless] == [depute.Cancelled] * 3
    assert later.result(60)[0] == 5
