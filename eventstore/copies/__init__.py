"""Whatever writes a log's records anew: purging, sealing, backups, forks and repair. None of it changes a hash."""
