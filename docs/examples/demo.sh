#!/bin/sh
# A conversation goes in, a fact changes, the past is replayed and explained, and the chain is verified.
set -eu
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cp "$(dirname "$0")/demo-chat.jsonl" "$folder/chat.jsonl"
cd "$folder"

while read -r command; do
    printf '\n$ %s\n' "$command"
    eval "$command"
done <<'COMMANDS'
eventstore import agent.mem chat.jsonl -n users/alice
eventstore put agent.mem home Paris -n users/alice --actor assistant --reason "said in chat" --cause 2
eventstore tag agent.mem before-move
eventstore put agent.mem home Oslo -n users/alice --actor assistant --reason "she moved" --cause 6
eventstore get agent.mem home -n users/alice
eventstore replay agent.mem --at before-move
eventstore diff agent.mem before-move
eventstore history agent.mem home -n users/alice
eventstore verify agent.mem
COMMANDS
