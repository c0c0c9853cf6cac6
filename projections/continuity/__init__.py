"""How an agent's memory carries on through time: `snapshots`, the `comparisons` between them, and `handovers`."""
