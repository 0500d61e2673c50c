"""Two of these fail under `pytest --unstick`, though neither waits."""

import pytest
import torch


@pytest.fixture(scope="module")
def table():
    return torch.arange(4, device="cuda")


def test_an_index_out_of_range(table):
    table[torch.tensor([9], device="cuda")]


def test_the_fixture_lives_on(table):
    assert table.sum() == 6


def test_a_hang():
    torch.cuda._sleep(10**10)


def test_it_still_does(table):
    assert table.sum() == 6
