"""The fields that each API accepts in each type of block or item, as its SDK's request types list them.

A response has more fields than a request may have, and `model_dump()` gives None for those that are not set.
"""

from typing import Any

from eventstore.projections.context.apis.history import ANTHROPIC, CHAT, RESPONSES, Json

# For each type, the required fields, then a bar, then the optional ones.
FIELDS = {
    ANTHROPIC: {
        "text": "text | cache_control",  # Citations refer by position to documents that the context may lack.
        "image": "source | cache_control transformations",
        "document": "source | cache_control citations context title",
        "search_result": "content source title | cache_control citations",
        "thinking": "signature thinking |",
        "redacted_thinking": "data |",
        "tool_use": "| cache_control caller toolset_name",
        "tool_result": "| cache_control toolset_name",
        "server_tool_use": "id input name | cache_control caller",
        "web_search_tool_result": "content tool_use_id | cache_control caller",
        "web_fetch_tool_result": "content tool_use_id | cache_control caller",
        "code_execution_tool_result": "content tool_use_id | cache_control",
        "bash_code_execution_tool_result": "content tool_use_id | cache_control",
        "text_editor_code_execution_tool_result": "content tool_use_id | cache_control",
        "tool_search_tool_result": "content tool_use_id | cache_control",
        "container_upload": "file_id | cache_control",
        "tool_reference": "tool_name |",
        "browser_state": "tabs | state_changes",
    },
    CHAT: {"text": "text | prompt_cache_breakpoint"},
    RESPONSES: {
        "input_text": "text | prompt_cache_breakpoint",
        "output_text": "text | annotations",
        "refusal": "refusal |",
        "input_audio": "| format",
        "input_video_reference": "execution | file_id video_id",
        "message": "| id phase status",
        "reasoning": "id | content encrypted_content status summary",
        "function_call": "| async caller id namespace status",
        "function_call_output": "| caller",
        "custom_tool_call": "| async caller id namespace",
        "custom_tool_call_output": "| caller",
        "computer_call": "call_id id pending_safety_checks status | action actions",
        "computer_call_output": "call_id output | acknowledged_safety_checks id status",
        "local_shell_call": "action call_id id status |",
        "local_shell_call_output": "id output | status",
        "shell_call": "action call_id | caller environment id status",
        "shell_call_output": "call_id output | caller id max_output_length status",
        "apply_patch_call": "call_id operation status | caller id",
        "apply_patch_call_output": "call_id status | caller id output",
        "tool_search_call": "arguments | call_id execution id status",
        "tool_search_output": "tools | call_id execution id status",
        "clock_call": "call_id id |",
        "clock_call_output": "call_id id output |",
        "program": "call_id code fingerprint id |",
        "program_output": "call_id id result status |",
        "video_metadata_call": "call_id execution id | file_id video_id",
        "video_metadata_call_output": "call_id output | execution id",
        "video_read_call": "call_id end_seconds execution id modalities start_seconds status"
        " | compression file_id frames video_id",
        "video_read_call_output": "call_id execution output status | id",
        "mcp_approval_request": "arguments id name server_label |",
        "mcp_approval_response": "approval_request_id approve | id reason",
        "mcp_call": "arguments id name server_label | approval_request_id error output status",
        "mcp_list_tools": "id server_label tools | error",
        "web_search_call": "action id status | results",
        "file_search_call": "id queries status | results",
        "code_interpreter_call": "container_id id status | code outputs",
        "image_generation_call": "id status"
        " | action background error output_format quality result revised_prompt size svg_usage",
        "compaction": "encrypted_content | id",
        "compaction_trigger": "| id",
        "additional_tools": "role tools | id",
        "configuration_update": "| id reasoning text tools",
        "current_time_reminder": "current_time id |",
        "reasoning_deadline": "deadline id reason |",
        "item_reference": "id |",
    },
}

# The fields that must be present, even if they are empty. Some are in objects inside an item.
_DEFAULTS: dict[str, Json] = {
    "reasoning": {"summary": []},
    "output_text": {"annotations": []},
    "code_interpreter_call": {"code": None, "outputs": None},
    "image_generation_call": {"result": None},
    "image_result": {"caption": None, "thumbnail_url": None},
    "double_click": {"keys": None},
    "function": {"parameters": None, "strict": None},
}
# Where a response may have values that a request may not.
_ONLY_VALUES = {
    "additional_tools": {"role": "developer"},
    "video_read_call": {"status": "completed"},
    "video_read_call_output": {"status": "completed"},
}
_IDS = ("id", "call_id", "tool_use_id", "approval_request_id")
_USERS_DATA = frozenset({"input", "arguments", "parameters", "input_schema", "output_schema", "schema"})
_PYTHON_NAMES = {"async_": "async", "schema_": "schema"}  # `model_dump()` gives these unless it is told `by_alias`.


def accepted_fields(api: str, part: Json) -> Json | None:
    """Return a copy of a block or item with only the fields that the API has, or None if it cannot be made valid."""
    fields = FIELDS[api].get(str(part.get("type")))
    if fields is None:
        return None
    required, _, optional = fields.partition("|")
    known = {"type", *required.split(), *optional.split()}
    kept = {name: value for name, value in _without_unset(part).items() if name in known}
    if part["type"] == "image_generation_call" and type(kept.get("error")) is dict:
        kept["error"] = {"code": None, "param": None} | kept["error"]
    if part["type"] == "computer_call_output" and kept.get("status") == "failed":
        kept["status"] = "incomplete"  # Only a response may have the other.
    is_complete = kept.keys() >= set(required.split()) and all(type(kept.get(name, "")) is str for name in _IDS)
    return kept if is_complete and _ONLY_VALUES.get(part["type"], {}).items() <= kept.items() else None


def _without_unset(value: Any, parent: str = "") -> Any:
    if type(value) is list:
        return [_without_unset(item, parent) for item in value]
    if type(value) is not dict:
        return value
    kept = {}
    for given_name, item in value.items():
        name = _PYTHON_NAMES.get(given_name) or given_name
        if item is not None and name != "created_by":
            kept[name] = item if name in _USERS_DATA else _without_unset(item, name)
    is_reference = parent in ("reference", "remove")  # These name a function, and do not define it.
    defaults = {} if is_reference else _DEFAULTS.get(str(value.get("type")), {})
    return kept | {name: [] if empty == [] else None for name, empty in defaults.items() if name not in kept}
