"""Stored runs of the compared systems still caption and resume."""

import pytest
from stored_runs import check_captions, check_losses

pytestmark = pytest.mark.parametrize("name", ["show-attend-tell", "pooled-embeddings", "dam"])


def test_a_stored_run_writes_the_same_captions(name, stored):
    check_captions(name)


def test_a_stored_run_resumes_with_the_same_losses(name, stored):
    check_losses(name)
