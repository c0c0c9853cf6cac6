"""The viewer's web server, and what every page shares: its request, the timeline and the namespace tree."""
