import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def spider_dir():
    folder = os.environ.get("SPIDER_DIR")
    if not folder or not Path(folder).is_dir():
        pytest.skip("SPIDER_DIR does not name the Spider data")
    return Path(folder).resolve()
