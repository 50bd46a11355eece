"""`specview probe`: writes the probe into a folder, and says how a server loads it."""

import argparse
import json
import shlex
from pathlib import Path

from specview.sessions.text.escapes import printable

_INSIDE = "/specview-probe"
_GUIDE = """\
Wrote the probe to {folder}. Nothing else is installed.

Start your server with it, and change nothing else.

  In a shell, before `vllm serve`:
    export PYTHONPATH={quoted}${{PYTHONPATH:+:$PYTHONPATH}}

  With docker run, add:
    -v {mount} -e PYTHONPATH={inside}

  With podman run, add:
    -v {mount} -e PYTHONPATH={inside} --security-opt label=disable

  In a compose file, add to the service:
    volumes:
      - {volume}
    environment:
      PYTHONPATH: {inside}

The server must run as the folder's owner or as root. If your image sets PYTHONPATH, keep its
value after a colon. If you set VLLM_PLUGINS, add specview_probe to it.

Then, at any time while it runs:
    specview attach localhost:8000 --probe {quoted}"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "For a server on another machine, copy DIR there, and forward its socket and the API with "
        "`ssh -N -L 8000:localhost:8000 -R THERE/probe.sock:DIR/probe.sock HOST`."
    )
    parser.add_argument("folder", metavar="DIR", help="a new or empty folder, or the probe's own")


def run(args: argparse.Namespace) -> int:
    from specview.engine.vllm.probe_folder import prepare

    folder = prepare(args.folder)
    print(printable(_guide(folder)))
    return 0


def _guide(folder: Path) -> str:
    mount = f"{folder}:{_INSIDE}:ro"
    return _GUIDE.format(
        folder=folder,
        quoted=shlex.quote(str(folder)),
        mount=shlex.quote(mount),
        volume=json.dumps(mount.replace("$", "$$"), ensure_ascii=False),
        inside=_INSIDE,
    )
