"""The fake's engine core: a scheduler with vLLM's hook points, and a loop that steps it."""

import importlib.metadata
import itertools
import json
import os
import queue
import sys
import threading
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace as Object

from tests.engine.vllm.fake import model

FAULTS = os.environ.get("FAKE_FAULTS", "").split()
FAULT_AT_STEP = 6
ROUND_COST = 1.4  # in decode steps. At 1, any noise would give a speed-up that is impossible.
RESIDENTS = json.loads(os.environ.get("SPECVIEW_RESIDENTS", "[]"))


class Request:
    def __init__(self, name, body):
        self.request_id, self.prompt_token_ids = name, body["prompt"]
        self.num_prompt_tokens = self.length = len(body["prompt"])
        self.limit = self.length + body["max_tokens"]
        defaults = {"temperature": 0, "top_p": 1.0, "top_k": 0, "repetition_penalty": 1.0}
        self.sampling_params = Object(**defaults | body)
        self.arrival_time = time.time()
        self.spec_token_ids, self.output_token_ids = [], []
        self.reason, self.outputs = None, queue.SimpleQueue()

    def get_finished_reason(self):
        return self.reason

    def is_finished(self):
        return self.reason is not None


def config_of(name, spec, replicas=1):
    drafter = Object(model=spec.get("model"))
    return Object(
        instance_id=str(os.getpid()),
        model_config=Object(model=name, is_hybrid="hybrid" in FAULTS),
        parallel_config=Object(data_parallel_size=replicas),
        scheduler_config=Object(max_num_seqs=256),
        speculative_config=Object(**spec, draft_model_config=drafter) if spec else None,
        use_v2_model_runner=False,
    )


class Scheduler:
    def __init__(self, vllm_config):
        self.vllm_config, spec = vllm_config, vllm_config.speculative_config
        self.num_spec_tokens = spec.num_speculative_tokens if spec else 0
        self.dynamic_sd_lookup = None
        self.requests, self.counters = {}, Counter()
        self.running = self.requests.values()
        self.kv_cache_manager = Object(usage=0.25)

    def get_request_counts(self):
        return len(self.requests), 0

    def add_request(self, request):
        self.requests[request.request_id] = request

    def _free_request(self, request):
        del self.requests[request.request_id]

    def reset_prefix_cache(self, reset_running_requests):
        for request in self.running:
            request.spec_token_ids = []

    def schedule(self):
        return Object(
            scheduled_spec_decode_tokens={n: r.spec_token_ids for n, r in self.requests.items()},
            num_spec_tokens_to_schedule=(self.dynamic_sd_lookup or [self.num_spec_tokens])[0],
            total_num_scheduled_tokens=len(self.requests),
        )

    def update_from_output(self, scheduled, output):
        results = []
        for name, tokens in zip(output.req_ids, output.sampled_token_ids, strict=True):
            request = self.requests[name]
            if draft := request.spec_token_ids:
                self.counters.update(drafts=1, draft=len(draft), accepted=len(tokens) - 1)
                self.counters.update(range(len(tokens) - 1))
            del tokens[request.limit - request.length :]
            request.length += len(tokens)
            request.output_token_ids += tokens
            self.counters["tokens"] += len(tokens)
            k = scheduled.num_spec_tokens_to_schedule
            request.spec_token_ids = model.drafted(request.length, k)
            if request.length == request.limit:
                request.reason = "length"
                self._free_request(request)
            request.outputs.put((tokens, request.reason))
            results.append(Object(request_id=name, new_token_ids=tokens))
        return {0: Object(outputs=results)}


def load_probe(scheduler):
    """As vLLM finds it. Returns a stand-in for the worker's hook, which would import torch."""
    allowed = os.environ.get("VLLM_PLUGINS", "specview_probe").split(",")
    plugins = importlib.metadata.entry_points(group="vllm.general_plugins")
    if "silent-probe" in FAULTS or not set(allowed) & plugins.names:
        return None
    from specview_probe import facts, link, live_k, messages
    from specview_probe.scheduler import SchedulerHook

    class Worker(link.Hook):
        name, mark, marked_link, steps = "worker", None, None, 0

        def obey(self, orders):
            pass

        def greeting(self):
            self.mark = os.urandom(8).hex()
            return messages.WorkerReady(self.mark, False, {}, ["fake"], {})

    link.BACKLOG_BYTES = int(os.environ.get("FAKE_BACKLOG_BYTES", link.BACKLOG_BYTES))
    facts.vocabulary = lambda _: (model.PIECES, [], [model.SPECIAL])
    live_k._drafter_follows = lambda _: "old-release" not in FAULTS
    home = link.ProbeHome(
        Path(link.__file__).parents[1], importlib.metadata.version("specview_probe")
    )
    worker = Worker()
    if "no-worker" not in FAULTS:
        worker.stay_in_touch(home, scheduler.vllm_config)
    SchedulerHook(scheduler).stay_in_touch(home, scheduler.vllm_config)
    return worker


class Engine:
    def __init__(self, vllm_config):
        self.inbox, self.scheduler = queue.SimpleQueue(), Scheduler(vllm_config)
        self.worker = load_probe(self.scheduler)
        threading.Thread(target=self._run, daemon=True).start()

    def abort(self, request):
        if request.request_id in self.scheduler.requests:
            request.reason = "abort"
            self.scheduler._free_request(request)

    def _run(self):
        for number in itertools.count(1):
            while not (self.scheduler.requests and self.inbox.empty()):
                action, request = self.inbox.get()
                action(request)
            seconds = float(os.environ["FAKE_STEP_SECONDS"])
            if self.scheduler.num_spec_tokens:
                seconds *= ROUND_COST
            time.sleep(seconds)
            self._step(number)

    def _step(self, number):
        scheduler = self.scheduler
        scheduled = scheduler.schedule()
        drafts = scheduled.scheduled_spec_decode_tokens
        sampled = []
        for request in scheduler.requests.values():
            accepted = [*request.spec_token_ids, model.WRONG].index(model.WRONG)
            sampled.append(model.recited(request.length, accepted + 1))
        if worker := self.worker:
            if worker.mark and getattr(scheduled, "specview_mark", None) == worker.mark:
                worker.marked_link, worker.steps = worker.link, 0
            worker.steps += 1
            if link := worker.marked_link:
                link.later(_send_drafts, link, worker.steps, drafts, self._raced(scheduled))
        if "scheduler-fault" in FAULTS and number == FAULT_AT_STEP:
            del scheduled.scheduled_spec_decode_tokens
        output = Object(req_ids=list(drafts), sampled_token_ids=sampled)
        scheduler.update_from_output(scheduled, output)

    def _raced(self, scheduled):
        _, racing = getattr(scheduled, "specview_choice", (None, False))
        if not racing or "no-roster" in FAULTS:
            return []
        k = self.scheduler.num_spec_tokens
        requests = self.scheduler.requests.values()
        return [[model.drafted(request.length + 1, k)] * len(RESIDENTS) for request in requests]


def _send_drafts(link, number, drafts, raced):
    if "worker-fault" in FAULTS and number == FAULT_AT_STEP:
        raise RuntimeError("a fault in the worker")
    if not link.full:
        message = sys.modules["specview_probe.messages"].Drafts
        link.send(message(number, list(drafts), list(drafts.values()), raced=raced))
