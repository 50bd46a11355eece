import os
import signal
import subprocess

import pytest

from specview.engine.doctor.facts import devices, engine_processes


def test_a_card_is_known_from_the_kernel_even_without_its_device_files(tmp_path):
    assert not devices(tmp_path).amd_card
    for name in ("sys/class/drm/card0/device/vendor", "dev/dri/renderD128"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text("0x1002\n")
    found = devices(tmp_path)
    assert found.amd_card
    assert [(file.path, file.usable) for file in found.files] == [("/dev/dri/renderD128", True)]


@pytest.mark.parametrize(("parent", "leftover"), [("python3", False), ("init", True)])
def test_an_engine_is_leftover_when_no_server_is_above_it(parent, leftover):
    child = "(exec -a VLLM::Pretend /bin/bash -c 'echo $$; read -r _') ; true"
    with subprocess.Popen(
        [parent, "-c", child],
        executable="/bin/bash",
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as process:
        pid = int(process.stdout.readline())
        found = [(e.name, e.leftover) for e in engine_processes() if e.pid == pid]
        os.kill(pid, signal.SIGTERM)
    assert found == [("VLLM::Pretend", leftover)]
