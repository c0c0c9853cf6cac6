"""The store as the persistence backend of a framework. Each module needs the extra of its name."""
