"""What specview tells its user, as documents that any medium can draw.

Start at `document`, which has the blocks, and `recording`, which lays out a whole file's report.
The other modules lay out one section or one command each. `terminal` draws blocks as text, and
`drawing` has the charts and colours that the app shares.
"""
