"""Operations on a whole store: erase, purge, seal, backup, fork, restore, repair and info."""
