"""Access control for the server: its tokens, and what each may see and change."""

from eventstore.tools.access.tokens import Token, create_token, list_tokens, revoke_token

__all__ = ["Token", "create_token", "list_tokens", "revoke_token"]
