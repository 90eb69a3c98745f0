"""Every process must collect the same tests and give them the same inputs."""

import gzip
import random

import numpy as np
import pytest
import torch


@pytest.mark.parametrize("archive", [gzip.compress(b"text", mtime=1)])
def test_bytes_stay_out_of_an_id(request, archive):
    assert request.node.callspec.id == "archive"


@pytest.mark.parametrize("turn", ["first", "second"])
def test_each_test_starts_from_the_same_global_generators(turn):
    assert random.random() == random.Random(0).random()
    assert np.random.rand() == np.random.RandomState(0).rand()
    assert torch.rand(1) == torch.rand(1, generator=torch.Generator().manual_seed(0))
