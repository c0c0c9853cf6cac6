"""Turns a failed import of an optional dependency into an error that says how to install it."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from eventstore.errors import MissingExtraError

_DISTRIBUTION = "eventstore-memory"


@contextmanager
def require_extra(extra: str, feature: str) -> Iterator[None]:
    """Turn an ImportError in the block into a MissingExtraError that names the feature and the extra."""
    try:
        yield
    except ImportError as error:
        raise MissingExtraError(
            f"{feature} needs an extra, {_DISTRIBUTION}[{extra}] ({error}). {_install_advice(extra)}"
        ) from error


def _install_advice(extra: str) -> str:
    """Return a sentence with the command that installs an extra's packages for the running interpreter.

    It names the packages and not our distribution, so it works from any folder, even if the clone, git URL or wheel
    that we were installed from is gone.
    """
    from importlib import metadata, util  # Loading these would slow down every start.

    try:
        installed = metadata.distribution(_DISTRIBUTION)
    except metadata.PackageNotFoundError:
        return f"In a clone, run: pip install '.[{extra}]'"
    requirements = (each.partition(";") for each in installed.requires or ())
    packages = [package for package, _, marker in requirements if marker.strip() == f'extra == "{extra}"']
    has_only_uv = (installed.read_text("INSTALLER") or "").strip() == "uv" and not util.find_spec("pip")
    command = (
        ["uv", "pip", "install", "--python", sys.executable]
        if has_only_uv
        else [sys.executable, "-m", "pip", "install"]
    )
    return f"To add it, run: {shlex.join([*command, *packages])}"
