"""What all importers share: checking records, skipping those that are already stored, and appending in batches."""
