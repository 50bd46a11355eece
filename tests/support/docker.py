"""A stand-in for `docker run` over bubblewrap. It is strict where Docker is, and has no daemon.

Its one image has the entry point `vllm serve`. A container named "vllm" is running on port 8000.
"""

import argparse
import json
import os
import sys
from pathlib import Path

IMAGE = "vllm/vllm-openai-rocm:stand-in"


def install(folder, sandbox, vllm):
    """Writes the program, whose path is returned. It logs each call to `folder`/calls."""
    image = {"sandbox": sandbox, "path": f"{Path(vllm).parent}:{os.environ['PATH']}"}
    (folder / "image.json").write_text(json.dumps(image))
    program = folder / "docker"
    program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -I "{__file__}" "{folder}" "$@"\n')
    program.chmod(0o755)
    return str(program)


def calls(folder):
    return [json.loads(line) for line in (folder / "calls").read_text().splitlines()]


def parse(words):
    parser = argparse.ArgumentParser("docker run", allow_abbrev=False)
    for names in ("-i", "-t", "-d", "--rm"):
        parser.add_argument(names, action="store_true")
    for names in ("-e --env", "-v --volume", "-p --publish", "--env-file", "--device"):
        parser.add_argument(*names.split(), action="append", default=[])
    for name in ("--name", "--entrypoint", "--restart", "--ipc", "--group-add"):
        parser.add_argument(name)
    parser.add_argument("image", choices=[IMAGE])
    parser.add_argument("command", nargs=argparse.REMAINDER)
    return parser.parse_args(words)


def refusal(args):
    if args.t and not sys.stdin.isatty():
        return "the input device is not a TTY"
    if args.name == "vllm":
        return "the container name is already in use"
    if any(ports.startswith("8000:") for ports in args.publish):
        return "port is already allocated"
    if args.rm and args.restart:
        return "conflicting options: --restart and --rm"
    if args.d:
        return "the stand-in cannot detach"
    return None


def main(folder, action, *words):
    with (folder / "calls").open("a") as log:
        print(json.dumps([action, *words]), file=log)
    assert action == "run"
    args = parse(words)
    if reason := refusal(args):
        sys.exit(f"docker: {reason}")
    image = json.loads((folder / "image.json").read_text())
    command = [*image["sandbox"], "--setenv", "PATH", image["path"]]
    for volume in args.volume:
        command += ["--bind", *volume.split(":")[:2]]
    lines = [line for name in args.env_file for line in Path(name).read_text().splitlines()]
    for entry in [*lines, *args.env]:
        name, equals, value = entry.partition("=")
        if equals or name in os.environ:
            command += ["--setenv", name, value if equals else os.environ[name]]
    if args.entrypoint is None:
        command += ["vllm", "serve"]
    elif args.entrypoint:
        command.append(args.entrypoint)
    os.execv(command[0], [*command, *args.command])


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
