"""What a thousand requests that share a 20,000-token beginning add to a recording.

python -m benchmarks.capture [REQUESTS]
"""

import random
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import msgspec

from specview.sessions.inputs.prompts import read_prompts
from specview.sessions.model import events as ev
from specview.sessions.model.settings import Message, Prompt
from specview.sessions.store.writer import Recorder

GOAL_MB = 20
_SHARED, _OWN = 20_000, 300  # tokens


def _text(ids):
    return "".join(f" w{token % 997}" for token in ids)


def _requests(count):
    """The beginning ends inside a message, so whole messages cannot be shared."""
    rng = random.Random(0)
    shared = tuple(rng.choices(range(150_000), k=_SHARED))
    opening, body = _text(shared), {"temperature": 0.0, "max_tokens": 512}
    for number in range(1, count + 1):
        own = tuple(rng.choices(range(150_000), k=_OWN))
        prompt = Prompt((Message("user", opening + _text(own)),), body=body)
        yield ev.RequestStarted(number, number, prompt, external=True, prompt_ids=shared + own)


def main():
    count = int(sys.argv[1]) if sys.argv[1:] else 1000
    requests = list(_requests(count))
    started = time.process_time()
    in_full = sum(len(msgspec.json.encode(request)) for request in requests)
    encoding = time.process_time() - started
    with tempfile.TemporaryDirectory() as folder:
        with closing(Recorder.create(Path(folder, "run.jsonl"))) as recorder:
            started = time.process_time()
            recorder.write(requests)
            writing = time.process_time() - started
        size, prompts = recorder.path.stat().st_size, read_prompts(recorder.path)
    if [(one.messages, one.ids) for one in prompts] != [
        (one.prompt.messages, one.prompt_ids) for one in requests
    ]:
        sys.exit("the requests did not come back as they were")
    print(f"{count:,} requests: {size / 1e6:.1f} MB (goal {GOAL_MB} MB for a thousand)")
    print(f"written in full they take {in_full / 1e6:.0f} MB, {in_full / size:.0f}× as much")
    print(
        f"{1000 * writing / count:.2f} ms a request, {writing / encoding:.1f}× encoding it in full"
    )


if __name__ == "__main__":
    main()
