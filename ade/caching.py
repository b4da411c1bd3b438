"""Where ADE keeps what it reuses between Runs."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    return Path(os.environ["ADE_CACHE"]) if os.environ.get("ADE_CACHE") else user_cache_path("ade")
