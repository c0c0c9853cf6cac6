"""Whether a store can be trusted: the `report`, its `generations`, and `mending` what it finds."""
