"""The JSON export and its import: of a namespace with all below it, with or without history, or of a whole store."""
