"""What sets the rows of SPEED-Bench apart from ordinary conversations."""

from collections.abc import Collection

from specview.sessions.model.settings import Message, Prompt

# The hub's copy has this in place of each text that its licence does not cover.
_PLACEHOLDER = "FULL BENCHMARK DATA SHOULD BE FETCHED FROM THE SOURCE"
_COLUMNS = {"question_id", "category", "sub_category", "multiturn", "src_id"}
PLACEHOLDER_ROW = "SPEED-Bench's placeholder in place of a prompt"
FILL_THEM_IN = "Run the data set's prepare.py, which fetches the real texts."


def is_placeholder(prompt: Prompt) -> bool:
    return any(message.content.lstrip().startswith(_PLACEHOLDER) for message in prompt.messages)


def without_later_turns(messages: list[Message], columns: Collection[str]) -> list[Message]:
    """Cuts a data set's row that lists the user's turns with no answers between them.

    A real request may also have several user messages in a row, but it has no such columns.
    """
    roles = [message.role for message in messages]
    if _COLUMNS.isdisjoint(columns) or "user" not in roles or set(roles) - {"system", "user"}:
        return messages
    return messages[: roles.index("user") + 1]
