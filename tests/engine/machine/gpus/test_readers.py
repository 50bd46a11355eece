import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from specview.engine.machine.gpus.gpu import Gpu, visible
from specview.engine.machine.gpus.readers import (
    amdsmi_reader,
    first_working,
    parse_amd_smi,
    parse_nvidia_smi,
    parse_rocm_smi,
)
from tests.engine.machine.gpus import samples
from tests.engine.machine.gpus.samples import GIB, amd_card, amd_smi, printing, program


def test_amd_smi_gives_name_target_memory_and_load(tools):
    amd_smi(tools, amd_card(0, **samples.R9700, used=1024))
    assert first_working()[1] == [
        Gpu("amd", 0, "AMD Radeon AI PRO R9700", "gfx1201", GIB, 32624 << 20, 0.42, "GPU-a0", 0)
    ]


def test_rocm_6_prints_a_bare_list_perhaps_after_a_warning():
    entries = [
        {"gpu": 0, "usage": {"gfx_activity": 7}, "mem_usage": {"used_vram": 512}},
        {"gpu": 1, "usage": {"gfx_activity": 65535}, "mem_usage": "N/A"},
    ]
    first, second = parse_amd_smi("[WARNING] not in group render\n" + json.dumps(entries, indent=4))
    assert (first.load, first.used_bytes) == (0.07, GIB // 2)
    assert (second.load, second.used_bytes, second.free_bytes) == (None, None, None)


def test_rocm_smi_stands_in_where_amd_smi_fails(tools):
    program(tools, "amd-smi", "echo 'driver not initialized' >&2; exit 2")
    program(tools, "rocm-smi", printing(samples.ROCM_SMI))
    radeon, instinct = first_working()[1]
    assert (radeon.name, radeon.free_bytes) == ("AMD Radeon AI PRO R9700", 30 * GIB)
    assert (radeon.load, radeon.uuid) == (0.03, "GPU-005d239fe548af74")
    assert (instinct.name, instinct.gfx, instinct.load) == ("Instinct MI210", "gfx90a", None)


def test_an_nvidia_card_wins_over_the_processors_graphics(tools):
    amd_smi(tools, amd_card(0, "AMD Radeon Graphics", "gfx1036"))
    program(tools, "nvidia-smi", printing(samples.NVIDIA_SMI))
    h100, spark = first_working()[1]
    assert (h100.name, h100.used_bytes, h100.load) == ("NVIDIA H100 80GB HBM3", GIB, 0.37)
    assert (spark.total_bytes, spark.load) == (None, None)


def test_the_amdsmi_library_gives_what_it_can(tmp_path, monkeypatch):
    (tmp_path / "amdsmi.py").write_text(samples.AMDSMI_LIBRARY)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert amdsmi_reader(sys.executable).read() == [
        Gpu("amd", 0, "AMD Instinct MI355X", "gfx950", GIB, 288 * GIB)
    ]


@pytest.mark.parametrize(
    ("vendor", "env", "indices"),
    [
        ("amd", {}, [2, 0, 1]),
        ("amd", {"HIP": "0"}, [2]),
        ("amd", {"CUDA": "2, 1"}, [1, 0]),
        ("amd", {"HIP": ""}, [2, 0, 1]),
        ("amd", {"ROCR": "1,2", "HIP": "1"}, [1]),
        ("amd", {"ROCR": "GPU-A1"}, [1]),
        ("amd", {"HIP": "1,7,0"}, [0]),
        ("nvidia", {"HIP": "1"}, [0, 1, 2]),
        ("nvidia", {"CUDA": ""}, []),
        ("nvidia", {"CUDA": "-1"}, []),
        ("nvidia", {"CUDA": "GPU-a2,0"}, [2, 0]),
    ],
)
def test_visibility_variables_count_as_the_runtime_does(vendor, env, indices):
    gpus = [Gpu(vendor, i, "", uuid=f"GPU-a{i}", hip_index=(i + 1) % 3) for i in range(3)]
    env = {f"{name}_VISIBLE_DEVICES": value for name, value in env.items()}
    assert [gpu.index for gpu in visible(gpus, env)] == indices


KEYS = "gpu gpu_data asic usage gfx_activity mem_usage used_vram value unit card0 market_name"
DOCUMENTS = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=6),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from([*KEYS.split(), "GPU use (%)"]), inner, max_size=4)
    ),
)


@given(DOCUMENTS, st.text())
def test_any_output_gives_sound_figures_or_none(document, text):
    fields = document if isinstance(document, dict) else {}
    outputs = [text, *map(json.dumps, (document, [fields | {"gpu": 0}], {"card0": fields}))]
    for parse in (parse_amd_smi, parse_rocm_smi, parse_nvidia_smi):
        for gpu in (gpu for output in outputs for gpu in parse(output)):
            assert gpu.name
            assert 0 <= (gpu.load or 0) <= 1
            assert (gpu.used_bytes or 0) >= 0


@pytest.mark.parametrize(
    ("printed", "gfx"),
    [("gfx11003", "gfx1103"), ("gfx12001", "gfx1201"), ("gfx9008", "gfx908"), ("gfx950", "gfx950")],
)
def test_an_architecture_printed_in_decimal_is_known_and_an_apu_shares_memory(printed, gfx):
    card = {"VRAM Total Memory (B)": "536870912", "Card Model": "0x15bf", "GFX Version": printed}
    (gpu,) = parse_rocm_smi(json.dumps({"card0": card}))
    assert (gpu.gfx, gpu.shares_memory) == (gfx, gfx == "gfx1103")
