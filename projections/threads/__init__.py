"""Reads the chat messages of a LangGraph thread from the events of its saver, without LangGraph or LangChain.

- `saver_events` describes what the saver writes, `ropes` how its bytes are split, and `values` how they decode.
- `payloads` reads serialized values, or only the part of one that is needed.
- `shapes` recognises messages in the shapes that graphs use, and converts them to that of OpenAI's chat completions.
- `versions` numbers the messages, and knows which event first wrote each.
- `ledger` folds a thread's events: which messages each checkpoint holds, and which each task wrote.
- `branch` follows the messages of the current branch as they come and go.
- `outline` lays out all branches and conversations, with the messages that have left them.
- `steps` decodes one event for people.
"""
