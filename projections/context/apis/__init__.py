"""Converting a prompt into a request to a model's API. No SDK is imported.

`reading` turns stored messages of any shape into the types of `history`. `pairing` matches calls with results. A module
for each API then writes the request, and holds that API's rules.
"""
