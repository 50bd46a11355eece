"""Profiles: command lines that are saved under a name, in profiles.toml."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import platformdirs

from specview.sessions.errors import SpecviewError, UsageError
from specview.sessions.text.escapes import one_line
from specview.sessions.text.files import decode_exactly, read_bytes, replacing

MAX_BYTES = 4 << 20
_NAME = re.compile(r"\w[\w.+-]{0,63}")


def profiles_path() -> Path:
    folder = os.environ.get("SPECVIEW_CONFIG_DIR") or platformdirs.user_config_dir("specview")
    return Path(folder) / "profiles.toml"


def saved_profiles() -> dict[str, list[str]]:
    """Each name's arguments, without the subcommand."""
    return {
        name: table["args"] for name, table in _read_profiles_file().get("profiles", {}).items()
    }


def load_profile(name: str) -> list[str]:
    profiles = saved_profiles()
    if name not in profiles:
        known = f"Saved: {', '.join(profiles)}." if profiles else "None is saved yet."
        raise UsageError(
            f"No profile is named '{one_line(name, 64)}' in {profiles_path()}.",
            f"{known} Add --save-profile NAME to a command to save it.",
        )
    return profiles[name]


def save_profile(name: str, argv: Sequence[str]) -> Path:
    """Saves the arguments, replacing any profile of that name. Returns the file's path."""
    if not _NAME.fullmatch(name):
        raise UsageError(
            f"'{one_line(name, 64)}' cannot name a profile.",
            "Use up to 64 letters, digits, dots, dashes and underscores.",
        )
    import tomli_w

    document = _read_profiles_file()
    document.setdefault("profiles", {}).setdefault(name, {})["args"] = list(argv)
    path = profiles_path()
    try:
        path.resolve().parent.mkdir(parents=True, exist_ok=True)
        with replacing(path.resolve(), 0o600) as file:
            tomli_w.dump(document, file)
    except UnicodeEncodeError as error:
        raise UsageError("An argument is not valid text.", "Type it again in UTF-8.") from error
    except OSError as error:
        raise SpecviewError(
            f"Cannot write {path}: {error.strerror}.",
            "Set SPECVIEW_CONFIG_DIR to a folder that you can write to.",
        ) from error
    return path


def _read_profiles_file() -> dict[str, Any]:
    path = profiles_path()
    if not path.exists():
        return {}
    import tomllib  # slow to import, and most commands read no profile

    next_step = "Save it as UTF-8, or move it away. It has not been changed."
    content = decode_exactly(path, read_bytes(path, MAX_BYTES), next_step=next_step)
    try:
        document = tomllib.loads(content)
    except tomllib.TOMLDecodeError as error:
        raise _damaged(f"it is not TOML: {error}") from error
    except (RecursionError, ValueError) as error:
        raise _damaged("a value is too large or nested too deeply") from error
    profiles = document.get("profiles", {})
    if not isinstance(profiles, dict):
        raise _damaged("`profiles` is not a table")
    for name, table in profiles.items():
        args = table.get("args") if isinstance(table, dict) else None
        if not isinstance(args, list) or not all(isinstance(word, str) for word in args):
            raise _damaged(f"[profiles.{one_line(name, 64)}] needs `args`, a list of strings")
    return document


def _damaged(cause: str) -> SpecviewError:
    return SpecviewError(
        f"Cannot use {profiles_path()}: {cause}.",
        "Mend the file or move it away. It has not been changed.",
    )
