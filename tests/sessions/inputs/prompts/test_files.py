import contextlib
import csv
import gzip
import io
import json

import msgspec
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from specview.sessions.errors import SpecviewError
from specview.sessions.inputs.prompts import bundled_prompts, read_prompts
from specview.sessions.model.settings import Message, Prompt

TEXTS = ['Say "hi", café.', "What is 2 + 2?"]


def lines(*records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def table(rows, **options):
    out = io.StringIO()
    csv.writer(out, lineterminator="\n", **options).writerows(rows)
    return out.getvalue()


def chat(text):
    return [{"role": "user", "content": text}, {"role": "assistant", "content": "No."}]


def shared(text):
    turns = [("human", text), ("gpt", "No."), ("human", "Why?")]
    return [{"from": who, "value": said} for who, said in turns]


ROWS = [["id", "Question "], *enumerate(TEXTS)]
KINDS = {
    "plain": "\n\n".join(TEXTS),
    **{
        name: lines(*({"id": 1, name: text} for text in TEXTS))
        for name in ("prompt", "question", "problem", "text", "instruction", "Prompt")
    },
    "array": json.dumps([{"prompt": text} for text in TEXTS], indent=2),
    "array of strings": json.dumps(TEXTS),
    "lines of strings": lines(*TEXTS),
    "wrapped": json.dumps({"version": 1, "data": [{"question": text} for text in TEXTS]}),
    "pretty objects": "".join(json.dumps({"prompt": text}, indent=1) for text in TEXTS),
    "fenced": "```json\n" + lines(*({"prompt": text} for text in TEXTS)) + "```\n",
    "turns": lines(*({"turns": [text, "Again."]} for text in TEXTS)),
    "sharegpt": json.dumps([{"conversations": shared(text)} for text in TEXTS]),
    "chat": lines(*({"messages": chat(text)} for text in TEXTS)),
    "bare chats": lines(*map(chat, TEXTS)),
    "content parts": lines(*({"messages": chat([{"type": "text", "text": t}])} for t in TEXTS)),
    "batch": lines(*({"custom_id": "a", "body": {"messages": chat(text)}} for text in TEXTS)),
    "yaml list": yaml.safe_dump(TEXTS, allow_unicode=True),
    "yaml prompts": "# Ours\n" + yaml.safe_dump({"prompts": TEXTS}),
    "yaml records": yaml.safe_dump([{"id": 1, "question": text} for text in TEXTS]),
    "yaml chats": yaml.safe_dump({"cases": [{"messages": chat(text)} for text in TEXTS]}),
    "yaml documents": yaml.safe_dump_all({"prompt": text} for text in TEXTS),
    "yaml under a version": "version: 1\n" + yaml.safe_dump({"prompts": TEXTS}),
    "markdown": "| id | prompt |\n|---|:-:|\n" + "".join(f"| 1 | {text} |\n" for text in TEXTS),
    "markdown column": "# Ours\n\n|**Prompt**|\n|---|\n" + "".join(f"|{t}|\n" for t in TEXTS),
    "open markdown": "prompt | id\n--- | ---\n" + "".join(f"{text} | 1\n" for text in TEXTS),
    "csv": table(ROWS),
    "tsv": table(ROWS, delimiter="\t"),
    "semicolons": table(ROWS, delimiter=";"),
    "titled": "Our prompts, March\n\n" + table(ROWS) + ",\n",
    "quoted column": table([["prompt"], *zip(TEXTS)], quoting=csv.QUOTE_ALL),
    "unquoted column": "\n".join(["prompt", *TEXTS]),
    "chats in prompt cells": table([["prompt"], *([json.dumps(chat(t))] for t in TEXTS)]),
    "chats from pandas": table([["", "messages"], *((1, repr(chat(t))) for t in TEXTS)]),
    "chats from numpy": table(
        [["messages"], *([repr(chat(t)).replace("}, ", "}\n ")] for t in TEXTS)]
    ),
    "columns": json.dumps({"question": TEXTS, "id": [1, 2]}),
    "columns of chats": json.dumps({"messages": list(map(chat, TEXTS))}),
    "pandas columns": json.dumps({"prompt": dict(enumerate(TEXTS)), "id": {0: 1, 1: 2}}),
    "pandas split": json.dumps({"columns": ["id", "prompt"], "data": list(enumerate(TEXTS))}),
    "hub rows": json.dumps({"rows": [{"row_idx": 0, "row": {"prompt": t}} for t in TEXTS]}),
    "list of prompts": json.dumps({"prompts": TEXTS}),
    "batch of lists": lines({"body": {"prompt": TEXTS[:1]}}, {"body": {"prompt": TEXTS[1:]}}),
    "batch of one list": lines({"custom_id": "a", "body": {"prompt": TEXTS}}),
    "bfcl": lines(*({"id": "a", "question": [chat(text)]} for text in TEXTS)),
    "chats in cells": table([["id", "messages"], *((1, json.dumps(chat(t))) for t in TEXTS)]),
}
SAVED_AS = {
    "utf-8": str.encode,
    "bom and crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_gives_the_same_prompts_however_it_was_saved(read, kind):
    for how, save in SAVED_AS.items():
        assert read(save(KINDS[kind])) == [Prompt.of(text) for text in TEXTS], how


@pytest.mark.parametrize(
    "text",
    [
        "[INST] Hello [/INST]\nAnd more",
        "{name} is a placeholder. Fill it in.\nThanks",
        '["b", "a"] should be sorted\nThanks',
        "Hello, world\nHi, there",
        "Is this a prompt, question, or something else?\nTell me",
        '"To be" is by whom?\nName the play',
        "Hello, who are you?\nWell, tell me more.\nThanks, that is all.",
        "1, 2, 3: what comes next?\n2, 4, 6: and here?",
        "def f(a,b): what does it do?\ndef g(a,b): and this?\ndef h(a,b): and this?",
        "Hello\nHow are you?",
        "# Write a heading\nOr not",
        "question: Why is the sky blue?\nquestion: And the sea?",
        "Translate: the cat\nSummarise: the dog",
        "x = 5, so what is 2x?\nIs <b> a tag?\nWhat does a | b --- c do?",
    ],
)
def test_plain_text_that_resembles_a_format_stays_plain(read, text):
    assert [prompt.text for prompt in read(text)] == text.splitlines()


def test_alpaca_joins_the_input_and_ignores_the_text_that_holds_the_answer(read):
    record = {"instruction": "Translate.", "input": "Cat", "text": "Translate. Cat: Chat"}
    assert read(lines(record)) == [Prompt.of("Translate.\n\nCat")]


def test_a_chat_keeps_its_system_prompt_and_earlier_turns(read):
    messages = [{"role": "system", "content": "Be brief."}, *chat("One"), *chat("Two")]
    [prompt] = read(lines({"messages": messages}))
    assert prompt.messages == tuple(Message(**message) for message in messages[:-1])


def test_categories_that_differ_only_in_case_are_one(read):
    prompts = read("prompt,category\na,Math\nb,math \nc,\n")
    assert [prompt.category for prompt in prompts] == ["Math", "Math", None]


def test_a_named_field_wins_and_may_be_nested(read):
    record = lines({"prompt": "no", "query": "yes", "meta": {"ask": "deep"}})
    assert read(record, "query")[0].text == "yes"
    assert read(record, "meta.ask")[0].text == "deep"
    assert read("prompt,My Query\nno,yes\n", "my query")[0].text == "yes"


def test_a_length_with_a_point_for_thousands_is_named_and_not_read_as_two(read):
    warnings = []
    first, second = read("prompt;max_tokens\na;2.000\nb;128.0\n", warn=warnings.append)
    assert (first.max_tokens, second.max_tokens) == (None, 128)
    assert "max_tokens (its value is not valid)" in warnings[0]


def test_a_tsv_may_leave_its_quotes_unescaped(read):
    assert read('id\tprompt\n1\t"Hi" in French\n')[0].text == '"Hi" in French'


def test_what_is_skipped_is_reported(read):
    warnings = []
    records = {"conversations": []}, {"conversations": shared("Hi")}, {"prompt": " "}
    assert read(lines(*records), warn=warnings.append) == [Prompt.of("Hi")]
    assert "skipped 2 records" in warnings[0] and "line 1" in warnings[0]


def test_a_yaml_record_keeps_its_lines_its_request_and_what_an_alias_shares(read):
    first, second = read(
        "- prompt: |-\n    Mend:\n    ---\n  system: &shared Be brief.\n  max_tokens: 7\n"
        "- prompt: Why?  # a comment\n  system: *shared\n"
    )
    assert (first.text, second.text) == ("Mend:\n---", "Why?")
    assert first.messages[0] == second.messages[0] == Message("system", "Be brief.")
    same = lines({"prompt": "Mend:\n---", "system": "Be brief.", "max_tokens": 7})
    assert [first] == read(same)


def test_a_markdown_cell_may_hold_bars_quotes_and_line_breaks(read):
    [prompt] = read('| prompt | category |\n|-|-|\n| "ls \\| wc"<br>does what? | shell |\n')
    assert (prompt.text, prompt.category) == ('"ls | wc"\ndoes what?', "shell")


@pytest.mark.parametrize(
    ("name", "cause"), [("p.md", "line 1: this is a heading"), ("p.yml", "no YAML list")]
)
def test_a_file_named_for_a_format_is_not_read_line_by_line(tmp_path, name, cause):
    (tmp_path / name).write_text("# Ours\nWhy?\nHow?\n")
    with pytest.raises(SpecviewError, match=cause):
        read_prompts(tmp_path / name)


def test_a_header_lets_any_line_be_a_prompt(read):
    texts = ["<div>", "---", "- Why?"]
    assert [prompt.text for prompt in read("\n".join(["prompt", *texts]))] == texts


GOOD = '{"prompt": "a"}\n'
ALIAS_BOMB = "prompts: &a0 [a]\n" + "".join(f"k{n}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("content", "field", "expected"),
    [
        (GOOD + '{"prompt": "b"\n' + GOOD, None, "line 2: not valid JSON"),
        (GOOD + '{"prompt": "b\n' + GOOD, None, "line 2: not valid JSON"),
        (GOOD + '{"prompt": "b",\n' + GOOD, None, "line 2: not valid JSON"),
        (GOOD + '{"prompt": \n' + GOOD * 2, None, "line 2: not valid JSON"),
        (GOOD + "\noops\n", None, "line 3: not valid JSON"),
        ('pt": "a"}\n' + GOOD * 2, None, "line 1: not valid JSON"),
        ("{'prompt': 'a'}\n", None, "line 1: not valid JSON"),
        ('[\n {"prompt": "a"},\n {\n  "prompt" "b"\n }\n]', None, "line 4: not valid JSON"),
        ('[\n{"prompt": "a"},\n', None, "line 1: the list that opens here never closes"),
        (GOOD + '{"query": "b"}\n', None, r"line 2: no field holds a prompt \(it has: query\)"),
        (GOOD, "ask", "line 1: there is no field named 'ask'"),
        (GOOD + '{"prompt": 7}\n', None, "line 2: `prompt` is neither text nor"),
        (lines({"messages": chat([{"type": "image_url"}])}), None, "line 1: .* an image"),
        (lines({"messages": [{"role": "usr", "content": "a"}]}), None, "line 1: the role 'usr'"),
        ('{"prompt": ' + "[" * 100_000, None, "line 1: the JSON is nested too deeply"),
        ("id,query\n1,a\n2,b\n", None, r"line 1: no field holds a prompt \(it has: id, query\)"),
        ('id,prompt\n1,"a\nb"\n2,c, d\n', None, "line 4: the row has 3 cells"),
        ('id,prompt\n1,a\n2,"b\n3,c\n', None, "line 3: a double quote"),
        ('query\n"Which, then?"\n"def f():\n  pass"\n', None, r"line 1: .* \(it has: query\)"),
        ("Input\nName a cat.\nName a dog.\n", None, r"line 1: .* \(it has: Input\)"),
        ('riddle\n"Which?"\n"def f():\n  pass"\n', None, "line 1: this looks like a table"),
        ("1,What is a cat?\n2,And a dog?\n", None, "line 1: this looks like a table"),
        ('"Hi, you!",chat\nWhat is 2 + 2?,math\n', None, "line 1: this looks like a table"),
        ("Why?\tBecause.\nWho?\tMe.\nWhen?\tNow.\n", None, "line 1: this looks like a table"),
        (lines({"messages": [{"role": "user", "content": "", "tool_calls": 7}]}), None, "`tool_"),
        ("prompts:\n  - Why?\n  - 'Tis\n", None, "line 4: not valid YAML"),
        ("prompts:\n  - Why?\n  - Who was #1?\n", None, "line 3: YAML drops the text"),
        ("prompt: Why?\nprompt: How?\n", None, "line 2: `prompt` is given twice"),
        ("- Why?\n- Translate: cat\n", None, "line 2: no field holds a prompt"),
        ("---\nWhy?\nHow?\n", None, "line 2: this is text, and no YAML list"),
        ("prompts: &a [*a]\n", None, "nested too deeply"),
        (ALIAS_BOMB, None, "its aliases make the YAML too large"),
        ("|prompt|\n|---|\n|a | b|\n", None, "line 3: the row has 2 cells"),
        ("|prompt|\n|---|\n|Why?|\n\nThat is all.\n", None, "line 5: this is no row"),
        ("|ask|\n|---|\n|Why?|\n", None, r"line 3: no field holds a prompt \(it has: ask\)"),
        (" id | prompt\n----+-------\n  1 | Why?\n", None, "line 2: this is a table drawn"),
        ("Sum this up:\nA cat sat.\n---\nWhy?\n", None, "line 3: this line is a rule"),
        ("Mend this:\n```python\nf(\n```\n", None, "line 2: this line is a rule or a code"),
        ('[[prompts]]\ntext = "Why?"\n', None, "line 1: this looks like TOML"),
        ("[prompts]\nfirst = Why?\n", None, "line 1: this looks like TOML or an INI"),
        ('PROMPTS = [\n  "Why?",\n]\n', None, "line 1: this looks like program code"),
        ("['Why?', 'How?']\n", None, "line 1: this looks like program code"),
        ("<prompts>\n<p>Why?</p>\n</prompts>\n", None, "line 1: this looks like XML"),
        ("User: Why?\nAssistant: Because.\n", None, "line 2: this looks like the transcript"),
        ("prompt,prompt\na,b\n", None, "line 1: two columns"),
        ("Just a line.\n", "ask", "line 1: this is plain text"),
        ("fine\nnot\0fine\n", None, "line 2: a NUL byte"),
        ("PAR1\x15\x04", None, "the Parquet file is cut or damaged"),
        ("\n \n", None, "no prompts: it is empty"),
        ("[]", None, "no prompts: it has no entries"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_an_error_names_the_line_and_the_cause(read, content, field, expected):
    with pytest.raises(SpecviewError, match=expected) as raised:
        read(content, field)
    assert raised.value.next_step


def test_too_many_prompts_are_refused(read, monkeypatch):
    monkeypatch.setattr("specview.sessions.inputs.prompts.MAX_PROMPTS", 2)
    with pytest.raises(SpecviewError, match="line 3: more than 2 prompts"):
        read("a\nb\nc\n")


PIECES = [*'{}[]",;:\t\n\\ #', "prompt", '"messages"', '"role"', '"user"', "null", "1", "\\ud83d"]
PIECES += ["- ", "---", "|", ": ", "&a ", "*a", "!!int ", "? ", "2020-13-45"]
VALUES = st.recursive(
    st.none() | st.integers() | st.sampled_from(["user", "", "[", "a\ud83d"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["messages", "turns", "role", "from", "content", "text", "body"]), inner
        )
    ),
    max_leaves=8,
)


@given(st.binary() | st.lists(st.sampled_from(PIECES)).map("".join) | VALUES.map(json.dumps))
def test_any_content_gives_prompts_that_can_be_sent_or_a_message(read, content):
    with contextlib.suppress(SpecviewError):
        prompts = read(content)
        assert all(prompt.messages or prompt.ids for prompt in prompts)
        assert msgspec.json.encode(prompts)


@given(st.lists(st.from_regex(r'[a-z][a-z,;"\t\n é]*[a-z]', fullmatch=True), min_size=1))
def test_what_a_spreadsheet_writes_comes_back(read, texts):
    rows = [["id", "prompt"], *enumerate(texts)]
    assert [prompt.text for prompt in read(table(rows))] == texts


def test_each_bundled_category_opens_with_its_shortest_prompt():
    groups = {}
    for prompt in bundled_prompts():
        groups.setdefault(prompt.category, []).append(len(prompt.text))
    assert {"code editing", "arithmetic", "JSON", "prose"} <= groups.keys()
    assert all(sizes[0] == min(sizes) < 250 for sizes in groups.values())


POEM = "请写一首关于春天的诗。\n"
STRAY_BYTE = "Café naïve 你好\nSecond caf".encode() + b"\xe9 line\n"


@pytest.mark.parametrize(
    ("content", "line"),
    [
        (STRAY_BYTE, 2),
        (b"\xef\xbb\xbfplain\ncaf\xe9\n", 2),
        ("A long line in English, with one café.\n".encode() * 50 + b"it\x92s\n", 51),
        (POEM.encode("gbk"), 1),
        ("Привет, как дела\n".encode("cp1251"), 1),
        ("こんにちは\n\n".encode("shift_jis"), 1),
        ("one\ntwo\n".encode("utf-16")[:-1], 2),
    ],
    ids=["stray byte", "after a BOM", "far down", "gbk", "cyrillic", "shift-jis", "cut utf-16"],
)
def test_text_that_would_be_garbled_is_refused_with_its_line_and_the_flag(read, content, line):
    with pytest.raises(SpecviewError, match=f"line {line}: this is not UTF-") as raised:
        read(content)
    assert "--encoding" in raised.value.next_step


@pytest.mark.parametrize(
    "text", ["é", "¿Qué tal?", "“Hi” \u2013 it\u2019s 5 € ± 2°", "Größe „Fuß“ Äöü", "½ + ¼ = ¾"]
)
def test_unicode_is_read_and_windows_1252_only_when_it_is_named(read, text):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-32"):
        assert read(f"{text}\n".encode(encoding), warn=pytest.fail) == [Prompt.of(text)]
    from_excel = f"{text}\n".encode("cp1252")
    assert read(from_excel, warn=pytest.fail, encoding="cp1252") == [Prompt.of(text)]
    with pytest.raises(SpecviewError, match="line 1: this is not UTF-8") as raised:
        read(from_excel)
    assert "--encoding cp1252" in raised.value.next_step


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *(("你好", "gbk"), ("你好", "big5"), ("こんにちは", "shift_jis"), ("こんにちは", "euc_jp")),
        *(("안녕", "euc_kr"), ("Привет", "cp1251"), ("Привет", "koi8_r"), ("Cześć", "cp1250")),
        ("Günaydın", "cp1254"),
    ],
)
def test_a_few_words_in_a_legacy_encoding_are_refused_until_it_is_named(read, text, encoding):
    content = f"Hello\n{text}\n".encode(encoding)
    with pytest.raises(SpecviewError, match="line 2: this is not UTF-8"):
        read(content)
    assert read(content, encoding=encoding)[1] == Prompt.of(text)


def test_a_named_encoding_is_used_and_never_guessed_around(read):
    assert read(POEM.encode("gbk"), warn=pytest.fail, encoding="gbk") == [Prompt.of(POEM.strip())]
    assert read("prompt\na\n".encode("utf-8-sig"), encoding="utf-8") == [Prompt.of("a")]
    with pytest.raises(SpecviewError, match="line 1: this is not UTF-8"):
        read("café\n".encode("cp1252"), encoding="utf-8")


@pytest.mark.parametrize(
    ("start", "kind"), [(b"PAR1", "Parquet"), (b"PK\x03\x04", "zip"), (b"\xfd7zXZ", "an archive")]
)
def test_a_binary_file_is_named_for_what_it_is_and_not_for_its_encoding(read, start, kind):
    with pytest.raises(SpecviewError, match=kind):
        read(start + bytes(range(256)))
