"""The viewer's health check, and the chart of its result."""
