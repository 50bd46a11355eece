"""Real recordings that come with specview. scripts/make_examples.py makes them."""

from pathlib import Path

EXAMPLES = {
    "tour": "a draft model, with k raised in mid-answer, then a switch to n-gram lookup",
    "positions": "a draft model at k=6 over several prompts, for acceptance by position",
    "sampled": "a draft model under sampling, with both models' probabilities",
    "code-edit": "one code edit three times: no drafter, n-gram lookup, a draft model",
    "methods": "one prompt with no drafter, then EAGLE-3, MTP, DFlash and DSpark at k=1 and 4",
    "race": "EAGLE-3, MTP, DFlash, DSpark and n-gram, all drafting the same answers",
    "eagle3": "EAGLE-3 on vLLM, drafting one token after another",
    "mtp": "MTP on vLLM, drafting with one more layer of the target's",
    "dflash": "DFlash on vLLM, drafting a block at once",
    "dspark": "DSpark on vLLM, drafting a block and then correcting it in order",
}


def example(name: str) -> Path:
    if name not in EXAMPLES:
        raise KeyError(name)
    return Path(__file__).with_name(f"{name}.jsonl.gz")


def recording_named(argument: str | Path) -> Path:
    """The file of that name, or else the bundled example."""
    path = Path(argument)
    if str(argument) in EXAMPLES and not path.is_file():
        return example(str(argument))
    return path
