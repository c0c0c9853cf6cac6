"""Where a memory came from and what came of it (`provenance`), undoing it (`reverts`), and retention (`aging`)."""
