"""The vectors that release 0.1.0 saved are used, as long as there has been no erasure."""

import shutil
import tarfile

import pytest

from eventstore import Embedder, EventStore, Memory
from releases.programs import topics
from support import ROOT, drop_caches

pytestmark = pytest.mark.in_ram


@pytest.fixture
def folder(tmp_path):
    with tarfile.open(ROOT / "tests/releases/0.1.0/files.tar.gz") as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)  # Early versions of Python 3.11 lack it.
        archive.extractall(tmp_path)
    return tmp_path / "agent.mem"


def old_groups(folder):
    return [each for each in folder.glob("*/caches/*") if not each.name.startswith("since-")]


def search_all(folder, **options):
    """Return each namespace's hits, and the texts that were embedded for them."""
    texts, embed = [], topics().embed
    embedder = Embedder("topics", lambda new: texts.extend(new) or embed(new), lambda query: embed([query])[0])
    with EventStore(folder, **options) as store:
        found = [Memory(store, name, embedder=embedder).search("city", None) for name in store.namespaces()]
    return [[(hit.seq, hit.score) for hit in hits] for hits in found], texts


def test_an_upgrade_embeds_nothing_again_and_saves_the_vectors_in_the_new_layout(folder):
    hits, texts = search_all(folder, readonly=True)
    assert (texts, search_all(folder)) == ([], (hits, []))
    for group in old_groups(folder):
        shutil.rmtree(group)
    assert search_all(folder) == (hits, [])
    with EventStore(folder) as store:
        drop_caches(store)
    fresh, texts = search_all(folder)
    assert (fresh, bool(texts)) == (hits, True)


@pytest.mark.parametrize("fault", ["damaged", "left by a killed erasure"])
def test_old_vectors_that_fail_their_checksum_are_not_used(folder, fault):
    blobs = {file: file.read_bytes() for group in old_groups(folder) for file in group.iterdir()}
    if fault != "damaged":
        with EventStore(folder) as store:
            Memory(store, "other").put("k", "v")
            store.erase("other", purge=False)
        assert old_groups(folder) == []
    for file, blob in blobs.items():
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(blob[:-1] if fault == "damaged" else blob)
    found = search_all(folder, readonly=True)
    with EventStore(folder) as store:
        drop_caches(store)
    assert found == search_all(folder)
