"""What a repair does with the old volume that an interrupted repair or purge has left in a sound store."""

import shutil

import pytest

from eventstore import repair
from support import fill


@pytest.mark.parametrize(
    ("has_head_file", "dry_run", "volumes"),
    [(True, False, ["volume-1"]), (True, True, ["volume-1", "volume-2"]), (False, False, ["volume-1", "volume-2"])],
)
def test_the_other_volume_is_deleted_only_if_the_head_file_confirms_this_one(path, has_head_file, dry_run, volumes):
    shutil.copytree(fill(path, 3) / "volume-1", path / "volume-2")
    if not has_head_file:
        (path / "head").unlink()
    assert repair(path, dry_run=dry_run).was_sound
    assert sorted(each.name for each in path.glob("volume-*")) == volumes
