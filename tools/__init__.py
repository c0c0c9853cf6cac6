"""The command line, the framework adapters, the MCP server, the viewer, and import and export.

They parse, call the library and print. Anything that they do, a Python program can do too.
"""
