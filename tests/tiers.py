"""Which tests each `make` target runs, as `pytest --tier NAME`. With no tier, pytest runs them all.

fast   `make test-fast`: no torch, and few child processes
main   `make test`: those, most others, and the main job on real vLLM
rest   what `make test-all` adds

A new test file is in the fast tier unless it is listed here, or marked `engine` or `rig`.
"""

TIERS = ("fast", "main", "rest")

# The fast tier does not even import these. They need torch, or take many seconds.
NOT_FAST = (
    "tests/engine/audit",
    "tests/engine/builtin",
    "tests/engine/sweep/test_disturbed.py",
    "tests/engine/test_gate.py",
    "tests/engine/vllm/attach/test_other_clients.py",
    "tests/engine/vllm/attach/test_probed.py",
    "tests/engine/vllm/attach/test_prometheus.py",
    "tests/engine/vllm/rig",
    "tests/engine/vllm/test_faults.py",
    "tests/engine/vllm/test_launcher.py",
    "tests/engine/vllm/test_lowest_k.py",
    "tests/engine/vllm/test_pasted_container.py",
    "tests/engine/vllm/test_probe.py",
    "tests/engine/vllm/test_resident_roster.py",
    "tests/engine/vllm/test_resident_source.py",
    "tests/engine/vllm/test_headroom.py",
    "tests/engine/vllm/test_source.py",
    "tests/inspector/snapshots",
    "tests/inspector/test_background.py",
    "tests/inspector/test_breakdown_screen.py",
    "tests/inspector/test_bursts.py",
    "tests/inspector/test_compare_screen.py",
    "tests/inspector/test_doctor.py",
    "tests/inspector/test_mixed_workload.py",
    "tests/inspector/test_pasted_commands.py",
    "tests/inspector/test_recap.py",
    "tests/inspector/test_run.py",
    "tests/inspector/test_start.py",
    "tests/inspector/test_sweep_command.py",
    "tests/inspector/test_sweep_file.py",
    "tests/inspector/test_sweep_screens.py",
    "tests/inspector/test_sweep_servers.py",
    "tests/inspector/test_whatif_screen.py",
    "tests/inspector/watching",
    "tests/released",
    "tests/sessions/compare/test_mix.py",
    "tests/sessions/export/test_in_chromium.py",
    "tests/sessions/inputs/test_diagnoses.py",
    "tests/sessions/model/test_spool.py",
    "tests/sessions/store/test_thinning.py",
)

# Of the tests that need real models, `make test` runs these: watch, capture, attach and sweep.
MAIN_JOB = (
    "tests/engine/vllm/attach/test_probed_on_the_rig.py",
    "tests/engine/builtin/test_contract.py",
    "tests/engine/vllm/rig/test_captured.py",
    "tests/inspector/test_sweep_command.py",
    "tests/inspector/watching/test_live_engines.py",
)


def is_among(path, listed):
    return any(path == entry or path.startswith(f"{entry}/") for entry in listed)


def belongs(tier, path, needs_models):
    in_main = not needs_models or is_among(path, MAIN_JOB)
    if tier == "fast":
        return not needs_models and not is_among(path, NOT_FAST)
    if tier == "main":
        return in_main
    return not in_main
