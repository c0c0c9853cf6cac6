"""What the log means: state that is a pure function of its events."""
