"""Commands for seals and proofs: seal, keygen, checkpoint, prove and check-proof."""

import os
import secrets
from typing import Any

import click

from eventstore import check_proof
from eventstore import keygen as make_keys
from eventstore.tools.cli import options
from eventstore.tools.cli.open_store import open_caching_store, open_store
from eventstore.tools.cli.options import secret_and_witness
from eventstore.tools.cli.output import failure, print_json, print_line
from eventstore.tools.cli.progress import progress_bar
from eventstore.tools.cli.render import show_event
from eventstore.tools.cli.values import read_if_given
from eventstore.tools.present.wording import count
from eventstore.tools.textio.small_files import read_secret, read_text
from eventstore.util.fs import FILE_MODE, sync_descriptor, sync_parent_folder, translate_os_errors


@options.store_command()
@options.file("--new-secret-file", help="Change from the present secret to this one.")
@options.attribution_flags
@options.as_json
def seal(path: str, new_secret_file: str | None, as_json: bool, **who: Any) -> None:
    """Seal the store with a first secret or a new one.

    It verifies the store first. From then on, every writer needs that secret.

    \b
      eventstore seal agent.mem --secret-file agent.secret
    """
    present = secret_and_witness()["secret"]
    present, new = (None, present) if new_secret_file is None else (present, read_secret(new_secret_file))
    if new is None:
        raise click.UsageError("Give the secret, by --secret-file or EVENTSTORE_SECRET. `keygen --secret` makes one.")
    with open_store(path, create=False, secret=present) as store, progress_bar("Sealing") as progress:
        store.seal(new, progress=progress, **who)
        head = store.head
    if as_json:
        print_json(head)
    else:
        print_line(f"Sealed {count(head.seq, 'event')}. Run each backup with this secret.")


@click.command()
@click.argument("file", type=options.FILE)
@click.option(
    "--name", metavar="NAME", default="eventstore", show_default=True, help="The signer's name, shown in signatures."
)
@click.option("--secret", is_flag=True, help="Make a secret for seals instead.")
def keygen(file: str, name: str, secret: bool) -> None:
    """Make a key that signs checkpoints, or a secret for seals.

    A signing key goes into FILE, and its public key into FILE.pub. It needs the `signing` extra. No file is
    overwritten.

    \b
      eventstore keygen audit.key --name example.com/agents
      eventstore keygen agent.secret --secret
    """
    files = {file: secrets.token_hex(32)} if secret else dict(zip((file, f"{file}.pub"), make_keys(name), strict=True))
    if taken := [path for path in files if os.path.lexists(path)]:
        raise failure(f"{taken[0]} exists already, and was left as it is.")
    for path, key in files.items():
        mode = FILE_MODE if path == file else 0o644
        with (
            translate_os_errors(f"write {path}"),
            open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as output,
        ):
            output.write(f"{key}\n".encode())
            output.flush()
            sync_descriptor(output.fileno())
    with translate_os_errors(f"write {file}"):
        sync_parent_folder(file)
    print_line(
        f"Wrote a secret to {file}."
        if secret
        else f"Wrote the signing key to {file}, and the public key to {file}.pub."
    )


@options.store_command()
@options.at
@options.signing_key
def checkpoint(path: str, at: str | None, signing_key: str | None) -> None:
    """Print the log's size and Merkle root, to be kept elsewhere.

    \b
      eventstore checkpoint agent.mem > head.txt
      eventstore checkpoint agent.mem --signing-key audit.key > head.txt
    """
    key = read_if_given(signing_key)
    with open_caching_store(path) as store, progress_bar("Reading") as progress:
        click.echo(store.checkpoint(at, signing_key=key, progress=progress).encode(), nl=False)


@options.store_command()
@click.argument("seq", type=int, required=False)
@options.file("--since", help="Instead of a SEQ: an earlier checkpoint, from which the log has grown.")
@options.file("--checkpoint", "note", help="Prove it for this checkpoint. By default, for the current one.")
@options.signing_key
@click.option("--with-event", is_flag=True, help="Put the event's content into the proof, not only its hash.")
def prove(
    path: str, seq: int | None, since: str | None, note: str | None, signing_key: str | None, with_event: bool
) -> None:
    """Prove that an event is in the log, or that it only grew.

    It prints the proof, as JSON.

    \b
      eventstore prove agent.mem 3 --signing-key audit.key > proof.json
      eventstore prove agent.mem --since head.txt > growth.json
    """
    if (seq is None) == (since is None) or (note and signing_key):
        raise click.UsageError("Give either a SEQ or --since, and at most one of --checkpoint and --signing-key.")
    with open_caching_store(path) as store, progress_bar("Reading") as progress:
        key = read_if_given(signing_key)
        stated = read_text(note) if note else store.checkpoint(signing_key=key, progress=progress)
        proof = store.prove(seq, since=read_if_given(since), checkpoint=stated, with_event=with_event)
    click.echo(proof.encode(), nl=False)


@click.command("check-proof")
@click.argument("file", type=options.FILE)
@options.file("--public-key", help="The key that must have signed the proof's checkpoint.")
@options.file(
    "--checkpoint", "note", help="Your own copy of the proof's checkpoint or, for a --since proof, of the earlier one."
)
@options.as_json
def check(file: str, public_key: str | None, note: str | None, as_json: bool) -> None:
    """Check a proof, without the store.

    A --public-key or a --checkpoint of your own ties the proof to a log that you trust.

    \b
      eventstore check-proof proof.json --public-key audit.key.pub
    """
    key, trusted = read_if_given(public_key), read_if_given(note)
    proven = check_proof(read_text(file), public_key=key, checkpoint=trusted)
    if as_json:
        print_json(proven)
        return
    claim = f"holds event {proven.seq}" if proven.seq else f"only grew from its first {proven.since_size:,}"
    print_line(f"OK: the log {proven.log_id}, of {count(proven.size, 'event')}, {claim}.")
    if proven.hash:
        print_line(show_event(proven.event) if proven.event else f"Its hash is {proven.hash.hex()}.")
    if not proven.is_trusted:
        print_line(
            "Anyone could have made that log up. Give --public-key or --checkpoint to tie it to one that you trust."
        )
