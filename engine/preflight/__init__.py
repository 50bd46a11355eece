"""What the config files of a target and a drafter say, before minutes of loading."""
