"""The commands, by topic. Each one parses its arguments, calls the library and prints."""
