"""The import command."""

import click

from eventstore import EventStore
from eventstore.tools.cli import options
from eventstore.tools.cli.output import count, print_json, say


@click.command("import")
@options.store
@click.argument("file", type=click.Path(readable=False))
@options.namespace
@click.option("--conversation", metavar="NAME", help="A name for the file's conversation, if it has none.")
@options.who_and_why
@options.as_json
def import_file(
    path: str, file: str, namespace: str, conversation: str | None, as_json: bool, **details: str | None
) -> None:
    """Add the messages of a chat file.

    FILE is OpenAI-style JSON or JSON Lines, with a message or a conversation a line, or - for standard
    input. It is checked to its end
    before anything is written, and importing it again adds only what is missing. Creates the store if there
    is none.

    \b
      eventstore import agent.mem chat.jsonl -n users/alice
    """
    from eventstore.tools.importers.chat import import_checked, import_writer  # Other commands start faster so.
    from eventstore.tools.importers.chat_file import ChatFile

    writer = import_writer(namespace, **details)
    with options.progress_bar("Checking") as progress:
        chat = ChatFile(None if file == "-" else file, conversation=conversation, progress=progress)
    with chat, EventStore(path) as store, options.progress_bar("Importing") as progress:
        result = import_checked(store, chat, writer, progress)
    if as_json:
        print_json(result)
        return
    if result.added:
        present = f" {result.already_present:,} more were there already." if result.already_present else ""
        say(f"Added {count(result.added, 'message')} to {namespace}, as run {result.run}.{present}")
    else:
        say(f"Nothing to add: {namespace} has the file's {count(result.already_present, 'message')} already.")
    if result.fields_left_out:
        say(f"Left out these fields, which stand beside the messages: {', '.join(result.fields_left_out)}.")
