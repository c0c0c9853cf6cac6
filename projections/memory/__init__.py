"""The public API of an agent's memory: `Memory`, its views and batches, and their asyncio versions."""
