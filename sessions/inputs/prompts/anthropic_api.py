"""Rewrites the content blocks of Anthropic's Messages API as the chat API's messages."""

from typing import Any

Json = dict[str, Any]
_NOT_TEXT = ("tool_use", "tool_result", "thinking", "redacted_thinking")


def as_chat_turns(turn: Json) -> list[Json]:
    """The turn with its tool calls and thinking as fields, after a turn for each tool result."""
    content = turn.get("content")
    if not isinstance(content, list) or not any(_kind(block) in _NOT_TEXT for block in content):
        return [turn]

    def blocks(kind: str) -> list[Json]:
        return [block for block in content if _kind(block) == kind]

    turns = [
        {"role": "tool", "content": block.get("content"), "tool_call_id": block.get("tool_use_id")}
        for block in blocks("tool_result")
    ]
    texts = [block for block in content if _kind(block) not in _NOT_TEXT]
    calls = [block | {"arguments": block.get("input", {})} for block in blocks("tool_use")]
    thinking = "\n".join(str(block.get("thinking", "")) for block in blocks("thinking"))
    if texts or calls or thinking:
        turns.append(turn | {"content": texts, "tool_calls": calls, "reasoning": thinking})
    return turns


def _kind(block: Any) -> Any:
    return block.get("type") if isinstance(block, dict) else None
