import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def test_data():
    """The folder of real datasets."""
    if not os.environ.get("STEADFIT_TEST_DATA"):
        pytest.skip("STEADFIT_TEST_DATA does not name the folder of real datasets")
    return Path(os.environ["STEADFIT_TEST_DATA"]).resolve()
