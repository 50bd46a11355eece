from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from specview.inspector.widgets.tokens.layout import TokenLayout
from specview.sessions.model.events import Round
from tests.support.strategies import rounds


def rows_of(all_rounds, width=40, drafts=True):
    layout = TokenLayout(width, drafts)
    for index, round_ in enumerate(all_rounds):
        layout.add_round(index, round_)
    return [[piece.text for piece in row] for row in layout.rows]


def lines_of(*arguments, **options):
    return ["".join(row) for row in rows_of(*arguments, **options)]


def drafted(draft, accepted, token, **more):
    return Round(0, 1, 1, len(draft), accepted, draft_text=draft, token_text=token, **more)


def plain(*texts):
    return [Round(0, 1, 1, token_id=1, token_text=text) for text in texts]


@given(st.lists(rounds(), max_size=20), st.integers(4, 30), st.booleans())
def test_rows_fit_and_hold_no_control_characters(all_rounds, width, drafts):
    for row in rows_of(all_rounds, width, drafts):
        assert sum(map(cell_len, row)) <= width + 1  # an emoji's selector can widen it by one
        assert not any(ord(c) < 32 or 127 <= ord(c) < 160 for c in "".join(row))


def test_dropped_tokens_stand_in_marks_beside_the_correction():
    round_ = drafted(("A", " red", "\n"), 1, " blue")
    assert lines_of([round_]) == ["A ‹red↵› blue"]
    assert lines_of([round_], drafts=False) == ["A blue"]


def test_special_tokens_show_with_the_drafts_and_are_no_part_of_the_plain_answer():
    round_ = drafted(("Hi",), 1, "<|end|>", special=(1,))
    assert lines_of([round_]) == ["Hi<|end|>"]
    assert lines_of([round_], drafts=False) == ["Hi"]


def test_words_wrap_whole_and_wide_characters_take_two_cells():
    assert lines_of(plain("one", " spec", "ul", "ative"), 12) == ["one", "speculative"]
    assert lines_of(plain("你好", "", "世界", "啊"), 9) == ["你好世界", "啊"]


def test_an_emoji_split_over_tokens_is_drawn_as_one():
    assert rows_of(plain("👩", "\u200d", "💻", "e", "\u0301")) == [["👩\u200d💻", "e\u0301"]]


def test_line_breaks_break_and_indentation_stays():
    assert lines_of(plain("if x:", "\n   ", " y"), drafts=False) == ["if x:", "    y"]
