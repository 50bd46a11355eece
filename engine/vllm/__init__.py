"""The user's own vLLM: launched as a child process, or attached to. Only `probe` imports vLLM.

Start with source.py. reading.py takes the user's command, checks.py looks for problems with it,
and plan.py and command.py turn a setting into the command that is run. Of a pasted `docker run`,
wrapped.py reads the wrapper and container.py makes the launcher; compose.py reads a compose file.
"""
