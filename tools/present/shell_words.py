"""Quotes text as one word of a shell command."""

import os
import re
import shlex

_NOT_PLAIN = re.compile(rb"[^\w ./]")


def quote_word(word: str) -> str:
    """Quote a word for a shell, using only printable characters on one line.

    Quotes alone would let control codes reach the terminal, and in fish a backslash can escape the closing quote. So
    such a word is written as escapes for printf. A shell strips trailing newlines from that output, so they are added
    again.
    """
    if word.isprintable() and "\\" not in word:
        return shlex.quote(word)
    body = word.rstrip("\n")
    escaped = _NOT_PLAIN.sub(lambda match: b"\\%03o" % ord(match[0]), os.fsencode(body)).decode()
    return f"\"$(printf '{escaped}')\"" + r"$'\n'" * (len(word) - len(body))
