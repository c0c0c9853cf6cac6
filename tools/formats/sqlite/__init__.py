"""Importing the SQLite files of LangGraph's `SqliteSaver` and `SqliteStore` and the Agents SDK's `SQLiteSession`."""
