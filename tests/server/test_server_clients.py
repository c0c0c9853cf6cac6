"""Stock tools that read the API's description, and the guide's examples."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from eventstore import EventStore, Memory, check_health
from eventstore.tools.server import Limits
from sampling import amount
from servers import free_port
from serving import serving
from shells import environment
from support import PATIENCE_SECONDS, ROOT, missing

GUIDE = (ROOT / "docs" / "server.md").read_text()


def block(language):
    return re.search(f"```{language}\n(.*?)```", GUIDE, re.DOTALL)[1]


def run(command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **{"timeout": PATIENCE_SECONDS} | options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_a_generated_typescript_client_runs_an_agents_loop(folder, tmp_path):
    if not (modules := os.environ.get("EVENTSTORE_NODE_MODULES")):
        missing(
            "EVENTSTORE_NODE_MODULES does not name a node_modules with openapi-typescript, openapi-fetch and typescript"
        )
    (tmp_path / "node_modules").symlink_to(modules)
    (tmp_path / "package.json").write_text('{"type": "module"}')
    source = Path(shutil.copy(ROOT / "docs/examples/agent-loop.ts", tmp_path))
    assert block("ts") in source.read_text()
    with serving(folder) as server:
        run([f"{modules}/.bin/openapi-typescript", f"{server.url}/openapi.json", "-o", "eventstore.d.ts"], cwd=tmp_path)
        flags = ["--strict", "--skipLibCheck", "--module", "nodenext", "--target", "es2022", "--types", "node"]
        run([f"{modules}/.bin/tsc", *flags, source.name], cwd=tmp_path)
        settings = {"EVENTSTORE_URL": server.url, "EVENTSTORE_TOKEN": server.api(name="node").token}
        output = run(["node", "agent-loop.js"], cwd=tmp_path, env=os.environ | settings)
    assert output.splitlines() == [
        "Please pay to XX00 0000.",
        "Undid 2 writes, starting from crawl-7.",
        "Please pay to NO93 8601.",
    ]
    assert {each.actor for each in Memory(folder, "users/alice").history()} == {"node"}


def test_the_guides_curl_example_runs(tmp_path):
    script = "trap 'kill $!; wait' EXIT\nset -e\n" + block("shell").replace("8420", str(free_port()))
    output = run(["bash", "-c", script], cwd=tmp_path, env=environment())
    assert (output.count('"value":"Oslo"'), '"error"' in output, '"receipt":3' in output) == (3, False, True)


def test_generated_requests_get_no_500_and_answers_fit_the_description(tmp_path):
    """`make fuzz` runs this for longer."""
    examples = os.environ.get("EVENTSTORE_FUZZ_EXAMPLES", amount("4", long="12"))
    with EventStore.in_memory() as store, serving(store, limits=Limits(rate=0)) as server:
        memory = Memory(store)
        said = memory.add_message("hello", conversation="0")
        memory.put("0", {"bytes": b"\0"}, metadata={"a": 1}, causes=[said, memory.record(memory.context())])
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
        command += ["--header", f"Authorization: Bearer {server.api(None).token}", "--exclude-path", "/v1/feed"]
        command += ["--checks", "not_a_server_error,content_type_conformance,response_schema_conformance"]
        command += [
            "--phases",
            "fuzzing",
            "--max-examples",
            examples,
            "--seed",
            os.environ.get("EVENTSTORE_FUZZ_SEED", "1"),
        ]
        output = run([*command, "--suppress-health-check", "all"], cwd=tmp_path, timeout=30 * max(12, int(examples)))
        assert int(re.search(r"(\d+) generated", output)[1]) > 10 * int(examples)
        assert check_health(store).ok
