"""A log shared by several hosts: PostgreSQL orders and stores the records, and each host reads its own replica."""

from eventstore.util.extras import require_extra

with require_extra("postgres", "A store on PostgreSQL"):
    import psycopg  # noqa: F401
