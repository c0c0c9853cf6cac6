"""Health checks of a store, their recorded history, and repair."""
