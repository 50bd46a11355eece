"""The user's own vLLM: launched as a child process, or attached to. Only `probe` imports vLLM.

Start with source.py, which keeps a launched vLLM at the setting last asked for.

    reading.py             the user's command, with shell_words.py
    wrapped.py             a pasted `docker run`; container.py and compose.py make launchers
    recorded_launch.py     a launch from a recording, as far as harmless.py allows
    checks.py              problems before a launch, with memory_checks.py and residents.py
    plan.py, command.py    what is run for a setting; planner.py does without what has failed
    running/               a vLLM that is up, whose reports rounds/ turns into events
    attach/                servers that somebody else started
    client/                the HTTP API
    probe/                 what runs inside vLLM; probe_folder.py puts it there
"""
