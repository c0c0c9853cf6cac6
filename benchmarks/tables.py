"""Figures as the tables that the docs hold."""

from collections.abc import Iterable, Sequence

import click


def print_table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    click.echo(f"\n| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    for row in rows:
        click.echo(f"| {' | '.join(row)} |")
