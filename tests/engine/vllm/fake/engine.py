"""The fake's engine core: a scheduler with vLLM's seams, and a loop that steps it."""

import itertools
import os
import pkgutil
import queue
import sys
import threading
import time
from collections import Counter
from types import SimpleNamespace as Object

from tests.engine.vllm.fake import model

FAULTS = os.environ.get("FAKE_FAULTS", "").split()
FAULT_AT_STEP = 6


class Request:
    def __init__(self, name, prompt, max_tokens, temperature):
        self.request_id, self.prompt_token_ids = name, prompt
        self.num_prompt_tokens = self.length = len(prompt)
        self.limit = len(prompt) + max_tokens
        self.sampling_params = Object(
            temperature=temperature, top_p=1.0, top_k=0, repetition_penalty=1.0, stop=[]
        )
        self.draft, self.reason, self.outputs = [], None, queue.SimpleQueue()

    def get_finished_reason(self):
        return self.reason


class Scheduler:
    def __init__(self, vllm_config):
        self.num_spec_tokens = vllm_config.spec.get("num_speculative_tokens", 0)
        scheduled = "num_speculative_tokens_per_batch_size" in vllm_config.spec
        live = scheduled and "no-live-k" not in FAULTS
        self.dynamic_sd_lookup = [self.num_spec_tokens] if live else None
        self.requests, self.counters = {}, Counter()

    def add_request(self, request):
        self.requests[request.request_id] = request

    def _free_request(self, request):
        del self.requests[request.request_id]

    def update_from_output(self, scheduled, output):
        results = []
        for name, tokens in zip(output.req_ids, output.sampled_token_ids, strict=True):
            request = self.requests[name]
            if request.draft:
                self.counters.update(drafts=1, draft=len(request.draft), accepted=len(tokens) - 1)
                self.counters.update(range(len(tokens) - 1))
            del tokens[request.limit - request.length :]
            request.length += len(tokens)
            self.counters["tokens"] += len(tokens)
            request.draft = model.drafted(request.length, scheduled.num_spec_tokens_to_schedule)
            if request.length == request.limit:
                request.reason = "length"
                self._free_request(request)
            request.outputs.put((tokens, request.reason))
            results.append(Object(request_id=name, new_token_ids=tokens))
        return {0: Object(outputs=results)}


class Engine:
    def __init__(self, spec, scheduler_class):
        self.inbox, self.worker = queue.SimpleQueue(), None
        config = Object(spec=spec, scheduler_config=Object(async_scheduling=False))
        if not scheduler_class or "silent-probe" in FAULTS:
            self.scheduler = Scheduler(config)
        else:
            from specview_probe import link, messages, scheduler

            link.BACKLOG_BYTES = int(os.environ.get("FAKE_BACKLOG_BYTES", link.BACKLOG_BYTES))
            scheduler._vocabulary = lambda _: (model.PIECES, [], [model.SPECIAL])
            os.environ[messages.OWN_SCHEDULER] = f"{__name__}.Scheduler"
            self.scheduler = pkgutil.resolve_name(scheduler_class)(vllm_config=config)
            if "no-worker" not in FAULTS:
                self.worker = link.Link("worker")
                self.worker.later(self.worker.send, messages.WorkerReady(False, {}, ["fake"], {}))
        threading.Thread(target=self._run, daemon=True).start()

    def abort(self, request):
        if request.request_id in self.scheduler.requests:
            request.reason = "abort"
            self.scheduler._free_request(request)

    def _run(self):
        for number in itertools.count():
            while not (self.scheduler.requests and self.inbox.empty()):
                action, request = self.inbox.get()
                action(request)
            time.sleep(float(os.environ["FAKE_STEP_SECONDS"]))
            self._step(number)

    def _step(self, number):
        scheduler = self.scheduler
        drafts = {name: request.draft for name, request in scheduler.requests.items()}
        sampled = []
        for request in scheduler.requests.values():
            accepted = [*request.draft, model.WRONG].index(model.WRONG)
            sampled.append(model.recited(request.length, accepted + 1))
        if self.worker:
            self.worker.later(self._send_drafts, number, drafts)
        k = (scheduler.dynamic_sd_lookup or [scheduler.num_spec_tokens])[0]
        scheduled = Object(scheduled_spec_decode_tokens=drafts, num_spec_tokens_to_schedule=k)
        if "scheduler-fault" in FAULTS and number == FAULT_AT_STEP:
            del scheduled.scheduled_spec_decode_tokens
        output = Object(req_ids=list(drafts), sampled_token_ids=sampled)
        scheduler.update_from_output(scheduled, output)

    def _send_drafts(self, number, drafts):
        if "worker-fault" in FAULTS and number == FAULT_AT_STEP:
            raise RuntimeError("a fault in the worker")
        if not self.worker.full:
            message = sys.modules["specview_probe.messages"].Drafts
            self.worker.send(message(number, list(drafts), list(drafts.values())))
