"""What stands around vLLM in a pasted command: `docker run ... IMAGE`, or `uv run`.

`EngineOptions.wrapper` holds it, so that a setting can be given back in the user's own form.
vllm/wrapped.py reads one, and vllm/container.py makes a launcher of it.
"""

import posixpath
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from specview.engine.vllm_arguments import split_variables
from specview.sessions.errors import UsageError
from specview.sessions.store.redact import command_without_secrets, launcher_without_secrets


class ContainerFlag(NamedTuple):
    """One use of a flag of `docker run`."""

    name: str  # its long name, with dashes; empty for switches in one word, such as -it
    value: str
    words: tuple[str, ...]  # to write it again

    @property
    def variable(self) -> str | None:
        """The name of the variable that it sets, if it is -e."""
        return self.value.partition("=")[0] if self.name == "--env" else None


def env_flag(value: str) -> ContainerFlag:
    return ContainerFlag("--env", value, ("-e", value))


class ShellBody(NamedTuple):
    """The text of `bash -c` on either side of vLLM's command."""

    before: str
    after: str


@dataclass(frozen=True, repr=False)  # it may hold secrets
class Wrapper:
    """A pasted command without vLLM's model and arguments."""

    start: tuple[str, ...]  # `sudo docker run`, with any variables in front; or `uv run` and flags
    flags: tuple[ContainerFlag, ...] = ()
    image: str | None = None  # None: there is no container
    entry_point: tuple[str, ...] = ()  # the words of --entrypoint
    # The entry point and the words after the image are `runner`, then `serve`, then the model.
    runner: tuple[str, ...] = ()  # such as `bash -c`, or `numactl -N 0`
    serve: tuple[str, ...] = ()  # such as `vllm serve`; empty where the image supplies it
    body: ShellBody | None = None
    model_flag: bool = False  # the model follows --model
    # These two are filled in when a launch is planned.
    variables: Mapping[str, str] = field(default_factory=dict)  # which vLLM is known to get
    address: tuple[str, ...] = ()  # vLLM's --host and --port, which only a deployment gets

    def values(self, *names: str) -> list[str]:
        return [flag.value for flag in self.flags if flag.name in names]

    def host_path(self, path: str) -> Path | None:
        """Where a path that vLLM is given lies on this machine, or None if it is not mounted."""
        if self.image is None:
            return Path(path)
        workdirs = self.values("--workdir")
        working_folder = workdirs[-1] if workdirs else ""
        inside = Path(posixpath.normpath(posixpath.join(working_folder, path)))
        mounts = self._mounts()
        for target in (inside, *inside.parents):
            if target in mounts:
                return mounts[target] / inside.relative_to(target)
        return None

    def _mounts(self) -> dict[Path, Path]:
        pairs = [volume.split(":")[:2] for volume in self.values("--volume") if ":" in volume]
        for mount in self.values("--mount"):
            keys = dict(part.split("=", 1) for part in mount.split(",") if "=" in part)
            source = keys.get("source") or keys.get("src")
            target = keys.get("target") or keys.get("destination") or keys.get("dst")
            if source and target:
                pairs.append([source, target])
        # Any other source is the name of a volume.
        return {Path(target): Path(source) for source, target in pairs if source[:1] in ("/", ".")}

    def around(
        self, model: str | None, arguments: Sequence[str], variables: Mapping[str, str]
    ) -> list[str]:
        """Returns the whole command. `variables` are for vLLM, and win over the wrapper's own."""
        assignments = [f"{name}={value}" for name, value in variables.items()]
        command = list(self.serve)
        if model:
            command += ["--model", model] if self.model_flag else [model]
        command += arguments
        if self.image is None:
            return [*assignments, *self.start, *command]
        flags = list(self.flags)
        if self.runner and assignments:  # a variable that the runner sets would win over -e
            command = ["env", *assignments, *command]
        else:
            flags = [flag for flag in flags if flag.variable not in variables]
            flags += map(env_flag, assignments)
        if self.body:
            command = [self.body.before + shlex.join(command) + self.body.after]
        # The first words are already among the flags, as the value of --entrypoint.
        after_image = [*self.runner, *command][len(self.entry_point) :]
        flag_words = [word for flag in flags for word in flag.words]
        return [*self.start, *flag_words, self.image, *after_image]

    def without_secrets(self) -> tuple["Wrapper", list[str]]:
        """Returns what a profile may keep, and the names of the secrets that it leaves out."""
        names = []
        flags = []
        for flag in self.flags:
            if command_without_secrets(flag.words) == flag.words:
                flags.append(flag)
                continue
            names.append(flag.variable or flag.name)
            if flag.variable:  # with no value, -e takes the one in the environment
                flags.append(env_flag(flag.variable))
        start = []
        variables, program = split_variables(self.start)
        for name, value in variables.items():
            assignment = f"{name}={value}"
            if command_without_secrets([assignment]) == (assignment,):
                start.append(assignment)
            else:
                names.append(name)
        words = (*program, *self.runner)
        script = " ".join(self.body or ())
        if command_without_secrets(words) != words or launcher_without_secrets(script) != script:
            raise UsageError(
                "A profile holds no secret, and there is one in the commands around vLLM's.",
                "Pass it as a variable, with -e NAME, and save the profile again.",
            )
        return replace(self, start=(*start, *program), flags=tuple(flags)), names
