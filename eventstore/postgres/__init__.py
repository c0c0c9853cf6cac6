"""A log that hosts share: PostgreSQL orders and keeps the records, and each host reads its own replica of them."""

from eventstore.extras import needing

with needing("postgres", "A store on PostgreSQL"):
    import psycopg  # noqa: F401
