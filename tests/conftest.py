from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("ade", derandomize=True, max_examples=50, deadline=None, database=None)
settings.load_profile("ade")


@pytest.fixture(scope="session")
def shared_data():
    """Public test data, kept beside the checkout."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("no shared/data folder beside the checkout")
    return folder
