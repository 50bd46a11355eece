"""What `vllm bench serve` and vLLM's offline example print, as the keys of a saved result."""

import re
from collections.abc import Iterable, Iterator
from itertools import product
from pathlib import Path
from typing import Any

from specview.sessions.errors import SpecviewError
from specview.sessions.inputs.bench import OFFLINE
from specview.sessions.store.redact import hide_secrets
from specview.sessions.text.escapes import strip_colours
from specview.sessions.text.figures import plural

# As vLLM's offline example, spec_decode.py, prints them.
_OFFLINE_ROWS = {
    "num_drafts": "spec_decode_num_drafts",
    "num_draft_tokens": "spec_decode_draft_tokens",
    "num_accepted_tokens": "spec_decode_accepted_tokens",
    "mean acceptance length": "spec_decode_acceptance_length",
}
_STATISTICS = ("Mean", "Median", "P99")
_LATENCIES = ("TTFT", "TPOT", "ITL", "E2EL")
_ROWS = {
    "Successful requests": "completed",
    "Failed requests": "failed",
    "Maximum request concurrency": "max_concurrency",
    "Request rate configured (RPS)": "request_rate",
    "Traffic request rate": "request_rate",
    "Benchmark duration (s)": "duration",
    "Total input tokens": "total_input_tokens",
    "Total generated tokens": "total_output_tokens",
    "Output token throughput (tok/s)": "output_throughput",
    **{
        f"{statistic} {latency} (ms)": f"{statistic}_{latency}_ms".lower()
        for statistic, latency in product(_STATISTICS, _LATENCIES)
    },
    "Acceptance rate (%)": "spec_decode_acceptance_rate",
    "Acceptance length": "spec_decode_acceptance_length",
    "Drafts": "spec_decode_num_drafts",
    "Draft tokens": "spec_decode_draft_tokens",
    "Accepted tokens": "spec_decode_accepted_tokens",
    "Verified tokens": "spec_decode_verified_tokens",
    "Max request concurrency": "max_concurrency",  # this and the next are SGLang's
    "Accept length": "spec_decode_acceptance_length",
    **_OFFLINE_ROWS,
}
# The label of a position's row, without its number, and what a rate of 1 is printed as.
_POSITION_ROWS = {"Position": 100, "acceptance at token": 1}
_POSITIONS = "spec_decode_per_position_acceptance_rates"
_SETTINGS = {"model_id", "max_concurrency", "request_rate"}  # printed above the table too
# Rows are looked for only in and beside a block with one of these.
_ROW_MARKERS = ("(tok/s)", "Acceptance ", "mean acceptance")
_LONGEST_TABLE = 1 << 14  # characters
_NUMBER = r"\d{1,15}(?:,\d{3})*(?:\.\d{1,9})?(?![.,]?\d)"
_LABELS = "|".join(re.escape(label).replace(r"\ ", " +") for label in _ROWS)
_ROW = re.compile(
    # A row's label and value, with `beside` if a second value follows.
    rf"(?P<label>{_LABELS}|(?:{'|'.join(_POSITION_ROWS)}) \d{{1,3}})[*`]*[:|\t ][ \t|*`:]*+"
    rf"(?P<value>{_NUMBER})(?P<beside>[%*`]*[ \t|]+[*`]*(?:{_NUMBER}[ \t%*`]*(?:\||$)|(?P=label)))?"
    # The rule at either end of a table.
    r"|(?P<rule>={20}=*+|Serving Benchmark Result)"
    # The benchmark's printed arguments, which name the model.
    r"|Namespace\((?=[^\n]{0,4000}num_prompts=)(?=[^\n]{0,4000}?\bmodel='(?P<model>[^'\n]{1,300})')"
    # Its data set.
    r"""|(?:--dataset[-_]name +|dataset[-_]name=)['"]?(?P<dataset>[\w-]{1,40})"""
    r"|(?P<random>Sampling input_len from \[)"  # logged by the random data set alone
    # The command that ran it.
    r"|vllm bench serve(?=(?P<command>(?:\\ *\n|[^\n]){1,2000}))",
    re.M,
)
_WHOLE_COMMAND = re.compile(r"--(?:model|num-prompts|random-)")
_MAY_NAME_A_DATASET = re.compile(r"--dataset|\.\.\.|\s\"?\$[{@]")


def _default_dataset(command: str) -> str:
    """vLLM's default, if the command is written out and names no other. Otherwise ""."""
    if _WHOLE_COMMAND.search(command) and not _MAY_NAME_A_DATASET.search(command):
        return "random"
    return ""


class BenchTables:
    """Collects the tables in text as it passes, since one is often pasted beside a server's log."""

    def __init__(self, limit: int) -> None:
        self._results: list[dict[str, Any]] = []
        self._side_by_side = False
        self._unclosed = 0  # tables that are cut before it shows whether there was a drafter
        self._limit = limit
        self._rows: dict[str, Any] = {}
        self._dataset = ""  # holds for each table below, until the next command or arguments

    def watch(self, blocks: Iterable[str]) -> Iterator[str]:
        """Passes the blocks on unchanged, and takes the rows out of them."""
        may_hold_rows = False
        previous_tail = ""
        for text in blocks:
            previous_held_rows = may_hold_rows
            may_hold_rows = len(text) < _LONGEST_TABLE or any(mark in text for mark in _ROW_MARKERS)
            if (may_hold_rows or previous_held_rows) and len(self._results) <= self._limit:
                # A table can begin in the tail of a block that was not searched.
                searched = text if previous_held_rows else previous_tail + text
                for row in _ROW.finditer(strip_colours(searched)):
                    self._add(row)
            previous_tail = text[-_LONGEST_TABLE:]
            yield text
        self._close()

    @property
    def seen(self) -> bool:
        return bool(self._results)

    def results(self, path: Path, beside_log: bool, warnings: list[str]) -> list[dict[str, Any]]:
        if self._side_by_side and self._results:
            message = f"{path} has benchmark results side by side, with several values in a row."
            next_step = "Paste each table as `vllm bench serve` printed it, one below the other."
            if not beside_log:
                raise SpecviewError(message, next_step)
            warnings.append(f"{message} They are left out. {next_step}")
            return []
        if self._unclosed:
            warnings.append(
                f"{path}: {plural(self._unclosed, 'table')} cut before any Speculative Decoding "
                "block would stand, and taken as having no drafter."
            )
        return self._results

    def _add(self, row: re.Match[str]) -> None:
        if row["rule"]:
            self._close(whole=row["rule"].startswith("="))
            return
        if row["label"]:
            self._add_figure(row)
            return
        self._close()  # anything else stands above the next table
        if row["random"]:
            self._dataset = "random"
        elif row["model"]:
            self._dataset = ""
            self._rows = {"model_id": hide_secrets(row["model"])}
        else:
            self._dataset = row["dataset"] or _default_dataset(row["command"])

    def _add_figure(self, row: re.Match[str]) -> None:
        if row["beside"]:
            self._side_by_side = True
        label = " ".join(row["label"].split())
        value = float(row["value"].replace(",", ""))
        key = _ROWS.get(label)
        if key is None:
            scale = _POSITION_ROWS[label.rpartition(" ")[0]]
            if self._rows.keys() - _SETTINGS:
                self._rows.setdefault(_POSITIONS, []).append(value / scale)
            return
        if key in self._rows and (key not in _SETTINGS or "output_throughput" in self._rows):
            self._close()  # a repeated row starts the next table
        if label in _OFFLINE_ROWS:
            self._rows[OFFLINE] = True
        self._rows[key] = int(value) if value.is_integer() else value

    def _close(self, whole: bool = False) -> None:
        """Ends the current table. `whole` means that its closing rule was seen."""
        rows = self._rows
        has_drafts = "spec_decode_acceptance_length" in rows or "spec_decode_num_drafts" in rows
        # A single row is no table: it can be a line of somebody's notes.
        if (has_drafts or "output_throughput" in rows) and len(rows.keys() - {OFFLINE}) > 1:
            self._results.append(rows | {"dataset_name": self._dataset})
            if not (has_drafts or whole):
                self._unclosed += 1
        if rows.keys() - _SETTINGS:
            self._rows = {}
