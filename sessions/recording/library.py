"""The folder of saved recordings."""

import os
from pathlib import Path

import platformdirs


def recordings_folder() -> Path:
    data = os.environ.get("SPECVIEW_DATA_DIR") or platformdirs.user_data_dir("specview")
    return Path(data, "recordings")


def saved_recordings() -> list[Path]:
    """Newest first."""
    found = []
    for path in recordings_folder().glob("*.jsonl*"):
        try:
            found.append((path.stat().st_mtime, path))
        except OSError:  # deleted meanwhile, or a dangling link
            continue
    return [path for _, path in sorted(found, reverse=True)]
