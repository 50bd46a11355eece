import gzip
import re

import pytest

from specview.sessions.inputs import load_file
from specview.sessions.model.tokens import Fate, tokens_of
from specview.sessions.store.examples import EXAMPLES, example, recording_named


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_is_small_whole_labelled_and_names_no_folder(name):
    loaded = load_file(example(name))
    assert not loaded.warnings and example(name).stat().st_size < 60_000
    assert "make_examples.py" in loaded.session.notices[0].message
    assert all(request.ended for request in loaded.session.requests.values())
    assert not re.search(rb'["= ]/\w+/', gzip.decompress(example(name).read_bytes()))


def test_the_tour_shows_every_fate_a_new_k_and_a_new_method():
    session = load_file(example("tour")).session
    fates = {token.fate for round_ in session.requests[1].rounds for token in tokens_of(round_)}
    assert fates == set(Fate) - {Fate.UNVERIFIED}
    first, second, third = (segment.drafting for segment in session.segments.values())
    assert first.method == second.method != third.method and first.k != second.k


def test_the_code_edit_is_the_same_text_under_each_drafter():
    requests = load_file(example("code-edit")).session.requests.values()
    assert len(requests) == 3 and len({tuple(request.token_ids) for request in requests}) == 1


def test_a_file_wins_over_an_example_of_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert recording_named("tour") == example("tour")
    (tmp_path / "tour").touch()
    assert recording_named("tour").resolve() == tmp_path / "tour"
