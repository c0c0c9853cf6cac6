"""A URL wherever a store is named, and its password nowhere."""

import logging
import os
import traceback

import pytest
from eventsourcing.application import Application
from eventsourcing.domain import Aggregate

from eventstore import EventStore, EventStoreError, Memory
from eventstore.tools.cli import COMMANDS
from servers import PASSWORD, free_port
from support import cli, cli_json, everything, files_holding, run_command, wait_until
from viewing import viewing

SESSION = """
    put STORE home Paris | add-message STORE hello | observe STORE diet fish | get STORE home | tag STORE first
    | context STORE --record | shown STORE 5 | unlearned STORE | learn STORE --skip | keys STORE | namespaces STORE
    | put STORE other 1 | delete STORE other | context STORE | short-term STORE | long-term STORE | tail STORE learning
    | conversations STORE | departures STORE | search STORE paris | similar STORE home | touch STORE home
    | maintain STORE | complete-task STORE | settings STORE | confirm STORE diet --evidence 2
    | refute STORE diet --evidence 2 | put STORE a 1 | put STORE b 1 | review STORE | snapshot STORE
    | merge STORE a b --into c --value 1
    | continuity STORE | handover STORE notes | handover-due STORE | resume STORE | log STORE | history STORE home
    | diff STORE 1 | replay STORE | why STORE home | impact STORE 1 | revert STORE 1 | add-step STORE t execute x
    | trace STORE t | export STORE out.json | import STORE out.json -n again | erase STORE -n again --yes | purge STORE
    | verify STORE | health STORE --record | repair STORE | backup STORE copy.mem | fork STORE fork.mem
    | checkpoint STORE | prove STORE 1 | info STORE | info STORE --json | report STORE -o audit.html
    | create-token STORE bot -n users | tokens STORE | revoke-token STORE bot
    | export STORE all.jsonl --format archive | import STORE-2 all.jsonl | backup STORE STORE-3
    | backup copy.mem STORE-4 --json | promote STORE-3 | keygen secret --secret | seal STORE --secret-file secret
"""


def test_every_command_takes_a_url_and_none_shows_its_password_or_leaves_a_replica(
    url, tmp_path, temporary, monkeypatch, caplog
):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.DEBUG)
    steps = [step.split() for step in SESSION.split("|")]
    for step in steps:
        assert PASSWORD not in cli(*(word.replace("STORE", url) for word in step)).output
    assert set(COMMANDS) - {step[0] for step in steps} == {"check-proof", "mcp", "serve", "view"}
    assert (PASSWORD in caplog.text, files_holding(tmp_path, PASSWORD)) == (False, [])
    [info] = cli_json("info", f"{url}-2")
    assert (info["role"], info["url"]) == ("primary", f"{url}-2".replace(f":{PASSWORD}", ""))
    assert not (tmp_path / "state").exists()
    assert os.listdir(temporary) == []
    assert everything(f"{url}-2") == everything(f"{url}-3")


@pytest.mark.parametrize(
    "arguments",
    [
        ["get", "URL", "a", "URL"],
        ["URL"],
        ["fork", "URL", "URL"],
        ["import", "URL", "URL"],
        ["export", "URL", "URL"],
        ["verify", "URL", "--checkpoint=URL"],
        ["verify", "URL", "--witness", "URL"],
        ["repair", "URL", "--from", "URL"],
        ["get", "URL", "URL"],
        ["log", "URL-missing"],
    ],
)
def test_a_url_in_the_wrong_place_is_quoted_without_its_password(url, arguments):
    cli("put", url, "a", 1)
    result = run_command(*(argument.replace("URL", url) for argument in arguments))
    assert result.returncode in (1, 2)
    assert PASSWORD not in result.stdout + result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://agent:wrong-hush@127.0.0.1:{port}/postgres",
        "postgresql://agent:hush@127.0.0.1:{closed}/postgres",
        "postgresql://agent@127.0.0.1:{port}/postgres?password=hush",
        "postgresql://agent:a@hush@127.0.0.1:{port}/postgres",
        "postgresql://agent:hush/hush@127.0.0.1:{port}/postgres",
        "postgresql://agent:12/hush?hush@127.0.0.1:{port}/postgres",
        "postgresql://agent:hush%zz@127.0.0.1:{port}/postgres",
        "postgresql://agent:hush%ff@127.0.0.1:{port}/postgres",
        "postgresql://agent:hush#?&@127.0.0.1:{port}/postgres",
        "postgresql://agent:hush",
        "postgresql://127.0.0.1:{port}/postgres?password=a&hush",
        "postgresql://127.0.0.1:{port}?password=hush@hush",
        "postgresql://agent:hush@[::1/postgres",
        "postgresql:/agent:hush@127.0.0.1:{port}/postgres",
        "host=127.0.0.1 port={port} password=hush",
        "postgresql+psycopg://agent:hush@127.0.0.1:{port}/postgres",
    ],
)
def test_no_error_holds_a_password_however_it_is_written(postgres, log_name, form):
    url = form.format(port=postgres.port, closed=free_port())
    with pytest.raises(EventStoreError) as error:
        EventStore(url)
    assert "hush" not in "".join(traceback.format_exception(error.value))
    assert "hush" not in cli("info", url, exit_code=1).output


def test_an_open_store_shows_no_password_and_the_environment_can_hold_it(postgres, log_name, monkeypatch):
    with EventStore(f"{postgres.url(log_name)}&sslpassword={PASSWORD}&sslmode=prefer") as store:
        assert PASSWORD not in f"{store} {store.url} {store.path} {store.info()}"
        assert store.url.endswith(f"/postgres?sslmode=prefer&name={log_name}")
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    with EventStore(store.url, create=False) as again:
        assert again.path == store.path


def test_the_viewer_follows_a_shared_log_and_says_when_the_database_is_down(own_server, host):
    store = host("a", own_server.url("agents"))
    Memory(store).put("home", "Paris")
    with viewing(own_server.url("agents")) as viewer:
        assert "passed database" in viewer.health().text
        Memory(store).put("home", "Oslo")
        wait_until(lambda: "Oslo" in viewer.get().text)
        assert PASSWORD not in viewer.get().html + viewer.process.stderr.readline()
        own_server.stop()
        wait_until(lambda: "database cannot be reached" in viewer.get().text)
        own_server.start()
        assert "Oslo" in viewer.get().text


def test_the_mcp_server_names_commands_without_the_password(url):
    result = run_command("mcp", url, input="")
    assert "revert 'postgresql://agent@127.0.0.1" in result.stderr
    assert PASSWORD not in result.stderr


def test_eventsourcing_takes_a_url(url, tmp_path):
    settings = {"PERSISTENCE_MODULE": "eventstore.tools.adapters.eventsourcing"}
    one, other = (Application(settings | {"EVENTSTORE_PATH": f"{url}&replica={tmp_path / name}"}) for name in "ab")
    one.save(aggregate := Aggregate())
    assert other.repository.get(aggregate.id).version == 1
    for application in (one, other):
        application.close()
