import tarfile
from pathlib import Path

import psycopg
import pytest


@pytest.fixture
def files(release, tmp_path):
    """A folder with the files that `release` froze."""
    with tarfile.open(Path(__file__).with_name(release) / "files.tar.gz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # Early versions of Python 3.11 lack it.
        archive.extractall(tmp_path / "files")
    return tmp_path / "files"


@pytest.fixture
def database(release, postgres, log_name):
    """The URL of a new database with the log "frozen", as `release` dumped it."""
    postgres.sql(f'CREATE DATABASE "{log_name}"')
    url = f"{postgres.conninfo.rpartition('/')[0]}/{log_name}"
    with psycopg.connect(url) as connection:
        connection.execute((Path(__file__).with_name(release) / "postgres.sql").read_text())
    return url
