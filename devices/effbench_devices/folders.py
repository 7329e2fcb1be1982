"""The user's own folders, which EFFBENCH_HOME moves."""

import os
from pathlib import Path

import platformdirs


def devices_folder() -> Path:
    return Path(os.environ.get("EFFBENCH_HOME") or platformdirs.user_config_path("effbench"), "devices").absolute()


def cache_folder() -> Path:
    home = os.environ.get("EFFBENCH_HOME")
    return Path(home, "cache").absolute() if home else platformdirs.user_cache_path("effbench")
