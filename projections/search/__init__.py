"""Search, as it was at any point.

`wording` and `words` turn an entry into terms, which `index` keeps for all versions, and `shelf` keeps at hand.
`ranking` scores what stood at a point, with `talk` for messages and `vectors` if there is a model. `searching` joins
them, and has the log confirm each hit.
"""
