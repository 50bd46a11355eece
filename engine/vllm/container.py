"""Makes a launcher of a pasted wrapper: the user's container, apart from the one that they run."""

import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from specview.engine.live.source import EngineOptions
from specview.engine.vllm.address import ADDRESS_FLAGS
from specview.engine.vllm.shell_words import shown
from specview.engine.vllm.wrapped import OFFICIAL_IMAGES, engine_at
from specview.engine.vllm_arguments import VllmArguments, split_variables
from specview.engine.vllm_wrapper import Wrapper
from specview.sessions.errors import UsageError
from specview.sessions.text.files import decode_exactly, read_bytes

MAX_ENV_FILE_BYTES = 1 << 20
SHARED_FOLDER = "-v {folder}:{folder}"
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.ASCII | re.DOTALL)
# A launch waits for its container, has no terminal, and removes the container at its end.
_LIFECYCLE_FLAGS = """
    --attach --detach --detach-keys --interactive --tty --rm --rmi --restart --sig-proxy --sdnotify
    --log-driver --log-opt --timeout
""".split()  # noqa: SIM905
# With these, a launch would collide with the user's container, replace it, or get its traffic.
_IDENTITY_FLAGS = """
    --name --replace --publish --publish-all --ip --ip6 --link-local-ip --mac-address
    --network-alias --label --label-file --cidfile --pidfile --conmon-pidfile
""".split()  # noqa: SIM905
_REMOTE = re.compile(r"(?:ssh|tcp|https?)://(?!localhost\b|127\.)|^--remote$|^--connection\b")
_ENDS_PROCESSES = re.compile(r"\b(?:p?kill|killall|fuser)\b")


def behind_wrapper(
    options: EngineOptions, wrapper: Wrapper, port: int | None, warn: Callable[[str], None]
) -> EngineOptions:
    """Returns the options that launch behind a wrapper. `port` is specview's own --port."""
    options = replace(options, vllm=options.vllm or program_in(wrapper))
    if wrapper.image is None:
        wrapper = replace(wrapper, variables=dict(os.environ))
        return replace(options, wrapper=wrapper, launcher=shlex.join(wrapper.start))
    _refuse_what_cannot_work(wrapper, port)
    address = VllmArguments(
        argument for argument in options.arguments if argument.flag in ADDRESS_FLAGS
    )
    wrapper = replace(wrapper, variables=variables_of(wrapper), address=address.words)
    for warning in _warnings(wrapper):
        warn(warning)
    arguments = options.arguments.without(*ADDRESS_FLAGS)
    return replace(options, wrapper=wrapper, launcher=_launcher(wrapper), vllm_args=arguments.words)


def program_in(wrapper: Wrapper) -> str | None:
    """Returns the path of the vllm program, if the command names it or its Python by a path."""
    folder = os.path.dirname(wrapper.serve[0]) if wrapper.serve else ""
    is_system_python = folder in ("/bin", "/usr/bin") and "-m" in wrapper.serve
    if not folder or is_system_python:  # whose programs are in /usr/local/bin
        return None
    return os.path.join(folder, "vllm")


def _launcher(wrapper: Wrapper) -> str:
    words = list(wrapper.start)
    for flag in wrapper.flags:
        if flag.name and not _is_left_out(flag.name):
            words += flag.words
    before_image, after_image = running_what_follows(wrapper)
    rest = [*before_image, wrapper.image or "", *after_image]
    return f"{shell_line(words)} --rm {SHARED_FOLDER} {shell_line(rest)}"


def _is_left_out(flag: str) -> bool:
    return flag in (*_LIFECYCLE_FLAGS, *_IDENTITY_FLAGS, "--entrypoint") or flag.startswith(
        "--health-"
    )


def running_what_follows(wrapper: Wrapper) -> tuple[list[str], list[str]]:
    """Returns the words before and after the image with which it runs those that follow."""
    runner = list(wrapper.runner)
    if wrapper.body:
        runner += [wrapper.body.before + '"$@"', "sh"]  # a shell takes the next word as its name
    if wrapper.values("--entrypoint") or _image_runs_vllm(wrapper):
        return ["--entrypoint", ""], runner
    return [], runner  # any entry point of the image runs its command, and may first prepare it


def _image_runs_vllm(wrapper: Wrapper) -> bool:
    return wrapper.serve in ((), ("serve",))


def shell_line(words: Sequence[str]) -> str:
    """Quotes words for a shell. Of NAME=VALUE only the value is, so that it stays an assignment."""
    quoted = []
    for word in words:
        assignment = _ASSIGNMENT.fullmatch(word)
        if assignment:
            quoted.append(f"{assignment[1]}={shlex.quote(assignment[2])}")
        else:
            quoted.append(shlex.quote(word))
    return " ".join(quoted)


def variables_of(wrapper: Wrapper) -> dict[str, str]:
    """Returns the variables that the command is seen to give vLLM."""
    outside = _variables_outside(wrapper)
    entries = []
    for name in wrapper.values("--env-file"):
        entries += env_file_lines(Path(name))
    entries += wrapper.values("--env")  # which wins over a file, wherever it stands
    inside = list(wrapper.runner)
    if wrapper.body:
        lexer = shlex.shlex(wrapper.body.before, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        with suppress(ValueError):
            inside += lexer
    entries += [word for word in inside if _ASSIGNMENT.fullmatch(word) and "$" not in word]
    variables = {}
    for entry in entries:
        name, equals, value = entry.partition("=")
        if equals:
            variables[name] = value
        elif name in outside:
            variables[name] = outside[name]
    return variables


def _variables_outside(wrapper: Wrapper) -> dict[str, str]:
    """The environment of docker itself."""
    assigned, _ = split_variables(wrapper.start)
    return os.environ | assigned


def _uses_sudo(wrapper: Wrapper) -> bool:
    return "sudo" in map(os.path.basename, wrapper.start)


def env_file_lines(path: Path) -> list[str]:
    """Returns no lines for a file that cannot be read here, since sudo may be able to."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return []
    lines = decode_exactly(path, read_bytes(path, MAX_ENV_FILE_BYTES)).splitlines()
    return [line.lstrip() for line in lines if line.strip() and not line.lstrip().startswith("#")]


def _refuse_what_cannot_work(wrapper: Wrapper, port: int | None) -> None:
    from_engine_on = wrapper.start[engine_at(wrapper.start) or 0 :]
    engine = os.path.basename(from_engine_on[0])
    daemon_variable = "CONTAINER_HOST" if engine == "podman" else "DOCKER_HOST"
    daemon = _variables_outside(wrapper).get(daemon_variable, "")
    if any(_REMOTE.search(word) for word in (*from_engine_on, daemon)):
        raise UsageError(
            f"This {engine} starts its container on another machine, which cannot see specview's "
            "folder.",
            "Run specview on that machine, or see `specview probe --help`.",
        )
    users = wrapper.values("--user")
    user = users[-1].partition(":")[0] if users else ""
    if user.isdecimal() and user not in ("0", str(os.getuid())):
        raise UsageError(
            f"With --user {user}, the container cannot enter specview's private folder.",
            f"Leave it out, or give --user {os.getuid()}.",
        )
    for flag in wrapper.flags:
        mode = flag.value.partition(":")[0]
        if flag.name == "--userns" and mode in ("auto", "nomap"):
            cause = "the container cannot enter specview's private folder"
        elif flag.name == "--pod" and mode == "new":
            cause = "every launch would make a pod of the same name"
        elif flag.name == "--network" and re.search(r"\b(?:ip6?|alias|mac[\w-]*)=", flag.value):
            cause = "a launch would take your own container's address"
        elif flag.name == "--runtime" and "kata" in flag.value:
            cause = "the container has its own kernel, from which no socket leads to specview"
        elif flag.name == "--pid" and wrapper.body and _ENDS_PROCESSES.search(wrapper.body.before):
            cause = "the shell command could end your own server"
        else:
            continue
        raise UsageError(f"With {shown(flag.words)}, {cause}.", "Leave that flag out.")
    if wrapper.values("--creds"):
        raise UsageError("--creds would put a password in the results.", "Use `podman login`.")
    if port is not None and "host" not in wrapper.values("--network"):
        raise UsageError(
            f"--port {port} cannot be reached, since a launch publishes no port of a container.",
            "Add --network host to the container's flags, or leave --port out.",
        )
    for name in wrapper.values("--env-file"):
        if not _uses_sudo(wrapper) and not os.path.exists(name):
            raise UsageError(f"--env-file {name} does not exist.", "Run this from its folder.")


def _warnings(wrapper: Wrapper) -> Iterator[str]:
    left_out = [flag.name for flag in wrapper.flags if flag.name in _IDENTITY_FLAGS]
    left_out += [f"vLLM's {argument.flag}" for argument in VllmArguments.parse(wrapper.address)]
    if left_out:
        yield (
            f"To keep clear of your own container, a launch goes without "
            f"{', '.join(dict.fromkeys(left_out))}. The command to deploy keeps them."
        )
    if wrapper.body and wrapper.body.after.strip():
        yield "A launch leaves out what follows vLLM's command in the container's shell."
    if _image_runs_vllm(wrapper) and OFFICIAL_IMAGES not in (wrapper.image or ""):
        yield (
            f"A launch runs `vllm serve` in place of the entry point of {wrapper.image}. If that "
            "sets anything up, do the same in `bash -c '...; vllm serve ...'`."
        )
    if _uses_sudo(wrapper):
        yield "A launch has no terminal, so sudo must work without a password."
    dropped = {name.upper().removeprefix("CAP_") for name in wrapper.values("--cap-drop")}
    if dropped & {"ALL", "DAC_OVERRIDE"} and os.getuid() and not wrapper.values("--user"):
        yield (
            "With --cap-drop, the container's root may be unable to enter specview's private "
            "folder. If so, add --cap-add DAC_OVERRIDE."
        )
