"""Full-text search over memory at any point in its history: BM25, with optional vector similarity.

A search runs in these steps, which `query` connects:

- `entry_text` extracts an entry's text, and `analysis` turns text into terms.
- `parsing` reads the query. `related_words` has the rules for prefixes, compounds, Arabic and Hebrew.
- `index` is the inverted index of every version, and `index_cache` loads, updates and saves it.
- `bm25` scores the documents that were live at the point. With an embedder, `vectors` adds cosine similarity.
- `filters` drops unwanted documents, and `rerank` reorders messages by their conversation.
- `exact` puts the holders of identifiers and phrases first.
- Each remaining hit is read from the log, which has the last word on whether it is current.
"""
