"""The rules of the layers that the import contracts in pyproject.toml cannot express."""

import ast
from pathlib import Path

ROOT = Path(__file__).parent.parent


def storage_accesses(source, name):
    """Return the uses of `.refresh`, `.backend` and `.rows`. A call of a method `rows()` is something else."""
    nodes = list(ast.walk(ast.parse(source)))
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    return [
        f"{name}:{node.lineno}: {ast.unparse(node)}"
        for node in nodes
        if isinstance(node, ast.Attribute)
        and (node.attr in ("refresh", "backend") or (node.attr == "rows" and node not in called))
    ]


def test_projections_and_tools_do_not_reach_past_the_logs_interfaces():
    assert len(storage_accesses("log.shared.refresh(); log.backend; scan(view.rows); table.rows()", "sample.py")) == 3
    files = [file for folder in ("projections", "tools") for file in (ROOT / folder).rglob("*.py")]
    assert files
    assert [use for file in files for use in storage_accesses(file.read_text(), str(file.relative_to(ROOT)))] == []
