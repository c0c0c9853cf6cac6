"""Importing what only an extra installs."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from eventstore.errors import MissingExtraError

_DISTRIBUTION = "eventstore-memory"


@contextmanager
def needing(extra: str, feature: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise MissingExtraError(
            f"{feature} needs an extra, {_DISTRIBUTION}[{extra}] ({error}). {_advice(extra)}"
        ) from error


def _advice(extra: str) -> str:
    """Name the extra's own packages, and this very Python.

    That works from any folder, and whether we came from a clone, a git URL or a wheel, which may be gone by now.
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
