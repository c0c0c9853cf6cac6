"""Adapters that make the store the persistence backend of a framework. Each needs the extra of the same name."""
