import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def outside_data():
    """The folder of other people's data, which the repository does not hold."""
    folder = os.environ.get("CONCAPS_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("CONCAPS_TEST_DATA does not name the folder of outside data")
    return Path(folder).resolve()
