"""Freezes what this release stores, in a new folder that has its version as its name.

    PYTHONPATH=tests:tests/helpers .venv/bin/python -m releases.freeze

| File | Content |
|---|---|
| `VERSION/files.tar.gz` | The stores and other files that `stores.py` wrote |
| `VERSION/postgres.sql` | A dump of its shared log |
| `VERSION/recorded.json` | Each event as that release read it, and the memory just after it |
| `VERSION/surface.json` | What a program could call. `surface.py` writes it |
| `VERSION.txt` | A doctest, with the answers that follow from `stores.py`. Write it yourself |

Once a release is out, none of them changes again.
"""

import gzip
import io
import json
import re
import subprocess
import sys
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path

from releases import stores, surface
from releases.recording import opened, record
from servers import find_programs, running_server
from support import ROOT, files_holding


def freeze(target):
    if target.exists():
        sys.exit(f"{target} exists, and what a release has frozen never changes. Raise the version first.")
    with tempfile.TemporaryDirectory() as scratch, running_server() as server:
        (folder := Path(scratch, "files")).mkdir()
        with chdir(folder):
            stores.write_all(server.url("frozen"))
        if found := files_holding(folder, scratch, str(ROOT), server.conninfo):
            sys.exit(f"The files give away {found}.")
        files = {"files.tar.gz": _packed(folder), "postgres.sql": _dumped(server), "recorded.json": _recorded(folder)}
    files["surface.json"] = surface.as_json(surface.current()).encode()
    target.mkdir()
    for name, content in files.items():
        (target / name).write_bytes(content)


def _packed(folder):
    def anonymous(member):
        member.uid, member.gid, member.uname, member.gname, member.mtime = 0, 0, "", "", 0
        return member

    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
        for path in sorted(folder.iterdir()):
            archive.add(path, path.name, filter=anonymous)
    return gzip.compress(content.getvalue(), mtime=0)


def _dumped(server):
    """Return SQL alone, without comments and the commands of psql, so that any client can restore it."""
    command = [find_programs() / "pg_dump", "--inserts", "--no-owner", "--no-privileges", server.conninfo]
    return re.sub(rb"(?m)^(--.*|\\.*|)\n", b"", subprocess.run(command, capture_output=True, check=True).stdout)


def _recorded(folder):
    """Return JSON with a line for each event."""
    recorded = {}
    for path in sorted(folder.glob("*.mem")):
        with opened(path, readonly=True) as store:
            recorded[path.name] = record(store)
    return re.sub(r'(\{"seq": |"[\w-]+\.mem": )', r"\n\1", json.dumps(recorded)).replace(" \n", "\n").encode() + b"\n"


if __name__ == "__main__":
    freeze(surface.THIS_RELEASE)
