"""Commands for the network service: serve, and those that manage its tokens."""

import logging
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from eventstore import EventStore
from eventstore.tools.cli import options
from eventstore.tools.cli.open_store import open_or_create, open_store
from eventstore.tools.cli.output import print_json, print_line, show_time
from eventstore.tools.cli.values import read_if_given
from eventstore.tools.present.json_fields import fields_of
from eventstore.util.temporary import suspend_temporary_scope

if TYPE_CHECKING:
    from eventstore.tools.access import Token


def _limit(name: str, help: str) -> Callable[[options.Function], options.Function]:
    return click.option(name, metavar="N", type=click.IntRange(1, 2**62), help=help)


@options.store_command()
@click.option(
    "--port", metavar="N", type=click.IntRange(0, 65535), default=8420, help="By default, 8420. 0 takes a free one."
)
@click.option(
    "--host", default="127.0.0.1", help="The address to listen on. By default, only this machine can connect."
)
@options.file("--tls-cert", help="Serve HTTPS with this certificate chain.")
@options.file("--tls-key", help="The certificate's key, if it is not in the same file.")
@click.option("--behind-proxy", is_flag=True, help="Allow plain HTTP on any --host, since a proxy provides TLS.")
@click.option("--allow-host", metavar="NAME", multiple=True, help="Also answer to this host name. Can be repeated.")
@click.option("--allow-origin", metavar="URL", multiple=True, help="Let this site's pages call it. Can be repeated.")
@_limit("--max-body-bytes", "The largest request. By default, 4 MiB.")
@_limit("--max-batch", "The most writes in a batch. By default, 1,000.")
@_limit("--max-query-characters", "The longest query or filter. By default, 4,096.")
@_limit("--max-page", "The most items on a page. By default, 1,000.")
@_limit("--max-streams", "The most open feeds and exports of a token. By default, 256.")
@_limit("--max-total-streams", "The most of all tokens together. By default, 4,096.")
@click.option(
    "--rate",
    metavar="N",
    type=click.FloatRange(0),
    help="A token's requests a second. By default, 1,000. 0 is no limit.",
)
@click.option("--no-request-log", is_flag=True, help="Log no line for each request.")
@options.signing_key
@options.embedder_flags
def serve(path: str, host: str, port: int, tls_cert: str | None, tls_key: str | None, **flags: Any) -> None:
    """Serve the store over HTTP: a JSON API, a change feed and MCP.

    Every request needs a token from create-token. Prints the address, and logs JSON to standard error. On SIGTERM or
    Ctrl-C it finishes the requests that have begun. Creates the store if there is none. Needs the server extra.

    \b
      eventstore serve agent.mem --port 8420
    """
    if tls_key and not tls_cert:
        raise click.UsageError("--tls-key needs --tls-cert.")
    from eventstore.tools.access import list_tokens
    from eventstore.tools.server import Limits, create_app, listening, monitoring  # These need the extra.
    from eventstore.tools.server.log_output import LogOutput

    limits = Limits(**options.without_none({name: flags[name] for name in Limits.__struct_fields__}))
    if tls_cert:
        listening.check_tls_files(tls_cert, tls_key)
    settings: dict[str, Any] = {
        "limits": limits,
        "allowed_hosts": [*flags["allow_host"], *([] if ":" in host else [host])],
        "allowed_origins": flags["allow_origin"],
        "signing_key": read_if_given(flags["signing_key"]),
    }
    with listening.listen(host, port, is_encrypted=bool(tls_cert or flags["behind_proxy"])) as listener:
        create_app(EventStore.in_memory(), **settings)  # A bad setting must leave no empty store behind.
        embedder = options.load_embedder(flags["semantic"], flags["model"])
        address = f"http{'s' if tls_cert else ''}://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        with suspend_temporary_scope(), open_store(path) as store, LogOutput(sys.stderr.fileno()) as output:
            monitoring.log_as_json(output)
            settings["request_log"] = None if flags["no_request_log"] else output
            if not any(token.status == "active" for token in list_tokens(store)):
                logging.getLogger("eventstore").warning("There is no active token. Run `eventstore create-token`.")
            config = listening.make_config(create_app(store, embedder=embedder, **settings), tls_cert, tls_key)
            listening.run(config, listener, lambda: click.echo(address))


@options.store_command("create-token")
@click.argument("name")
@click.option(
    "-n",
    "--namespace",
    metavar="NAME",
    multiple=True,
    help="Give it this namespace and those under it. Can be repeated. The first is its default, and its memory in MCP.",
)
@click.option("--all-namespaces", is_flag=True, help="Give it the whole store.")
@click.option("--no-namespaces", is_flag=True, help="Give it no stored data, as for metrics or checkpoints.")
@click.option(
    "--rights", metavar="LIST", default="read,write", help="Among read, write, audit and admin. By default, read,write."
)
@click.option("--expires", metavar="TIME", help="End it at this time, or at this date's end. By default, never.")
@options.attribution_flags
@options.as_json
def create_token(
    path: str, name: str, namespace: tuple[str, ...], all_namespaces: bool, no_namespaces: bool, **flags: Any
) -> None:
    """Make a token for the server.

    NAME is the actor of its writes. The token is printed once, and only its hash is kept. Creates the store if there is
    none.

    \b
      eventstore create-token agent.mem assistant -n users/alice
      eventstore create-token agent.mem auditor --all-namespaces --rights audit
    """
    if bool(namespace) + all_namespaces + no_namespaces != 1:
        raise click.UsageError("Say what the token may reach, with one of -n, --all-namespaces and --no-namespaces.")
    from eventstore.tools import access

    as_json, expires_at, rights = (
        flags.pop("as_json"),
        flags.pop("expires"),
        flags.pop("rights").replace(",", " ").split(),
    )

    def create(store: EventStore) -> tuple[str, "Token"]:
        scope = None if all_namespaces else namespace
        return access.create_token(store, name, scope, rights=rights, expires_at=expires_at, **flags)

    with open_or_create(path, create) as store:
        text, token = create(store)
    if as_json:
        print_json({"token": text, **fields_of(token)})
    else:
        if sys.stdout.isatty():
            print_line(f"Made {_describe(token)}. Keep it now, since it cannot be shown again:", err=True)
        print_line(text)


@options.store_command()
@options.as_json
def tokens(path: str, as_json: bool) -> None:
    """List the server's tokens, oldest first.

    \b
      eventstore tokens agent.mem
    """
    from eventstore.tools.access import list_tokens

    with open_store(path, readonly=True) as store:
        found = list_tokens(store)
    for token in found:
        print_json(token) if as_json else print_line(f"{token.status:7}  {_describe(token)}")
    if not found:
        print_line("There is no token. Make one with create-token.", err=True)


@options.store_command("revoke-token")
@click.argument("which", metavar="ID_OR_NAME")
@options.attribution_flags
@options.as_json
def revoke_token(path: str, which: str, as_json: bool, **attribution: Any) -> None:
    """Revoke a token, or all with a name.

    It stops working at once, on every server of the store. The token's own text also names it.

    \b
      eventstore revoke-token agent.mem assistant
    """
    from eventstore.tools import access

    with open_store(path, create=False) as store:
        revoked = access.revoke_token(store, which, **attribution)
    for token in revoked:
        print_json(token) if as_json else print_line(f"Revoked {_describe(token)}.")


def _describe(token: "Token") -> str:
    scope = "all namespaces" if token.namespaces is None else ", ".join(token.namespaces) or "no namespace"
    expiry = f", until {show_time(token.expires_at)}" if token.expires_at else ""
    return f"{token.id} {token.name}: {','.join(token.rights)} on {scope}{expiry}"
