import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def spider_dir():
    folder = os.environ.get("SPIDER_DIR")
    if not folder or not Path(folder).is_dir():
        pytest.skip("SPIDER_DIR does not name the Spider data")
    return Path(folder).resolve()
