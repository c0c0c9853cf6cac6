"""`Prompt`: the pieces that a model is shown, as text, as chat messages, and as a request to a model's API."""

from typing import Any

import msgspec

from eventstore.errors import InvalidInputError
from eventstore.log.points import Point
from eventstore.projections.context.layout import MESSAGE, Piece

APIS = ("anthropic", "openai-chat", "openai-responses")


class Prompt(msgspec.Struct, frozen=True):
    """The entries for one prompt, as `pieces`, as `text`, as chat `messages`, and `for_api` as a request."""

    log_id: str
    namespace: str
    point: Point
    pieces: list[Piece]

    @property
    def tokens(self) -> int:
        return sum(piece.tokens for piece in self.pieces)

    @property
    def text(self) -> str:
        return "".join(piece.text for piece in self.pieces)

    @property
    def messages(self) -> list[dict[str, Any]]:
        """A system message with the entries, and then the recent messages in the shape in which they were stored.

        Only what eventstore added to them is made valid: an author's name, and an imported pointer to an image.
        """
        from eventstore.projections.context.apis.own_fields import with_valid_own_fields

        system = "".join(_note(piece) if _is_for_chat(piece) else piece.text for piece in self.pieces)
        chat = [with_valid_own_fields(piece.entry.message or {}) for piece in self.pieces if _is_for_chat(piece)]
        return [{"role": "system", "content": system}, *chat] if system else chat

    def for_api(self, api: str) -> dict[str, Any]:
        """Return the arguments of a request to `"anthropic"`, `"openai-chat"` or `"openai-responses"`.

        Messages are converted from whichever API's shape they were stored in. The result is plain JSON data, and the
        caller may change it.
        """
        if api not in APIS:
            raise InvalidInputError(f"The API must be one of {', '.join(map(repr, APIS))}, not {api!r:.40}.")
        from eventstore.projections.context.apis.request import request_for

        system = "".join(_note(piece) if _is_message(piece) else piece.text for piece in self.pieces)
        return request_for(api, system, [piece.entry for piece in self.pieces if piece.section == MESSAGE])

    def __str__(self) -> str:
        return self.text


def _note(piece: Piece) -> str:
    """Return a chat message's part of the system text. The message stays verbatim, so its note goes there."""
    return f"[outdated below] {piece.outdated}\n" if piece.outdated else ""


def _is_message(piece: Piece) -> bool:
    """Say whether a piece is a recent message that has not been erased."""
    return piece.section == MESSAGE and piece.entry.message is not None


def _is_for_chat(piece: Piece) -> bool:
    """Say whether a piece is sent as a chat message.

    A chat API refuses a message that has neither a role nor a type, such as one from a TRMM file.
    """
    return piece.section == MESSAGE and not (piece.entry.message or {}).keys().isdisjoint(("role", "type"))
