"""One module for each subcommand, with `add_arguments(parser)` and `run(args)`.

report.py is the shortest example. `run` and `sweep` share options.py, plan.py, prompts.py and
dry_run.py. Slow imports stand inside functions, so that --help stays quick.
"""
