"""What people run: the command line and the importers. Anything that they do, Python can do too."""
