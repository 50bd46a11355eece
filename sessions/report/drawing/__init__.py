"""How each thing is drawn, for the app, the prints and the exports alike. It needs no Textual.

`palette` has the colours, and `stream` marks up an answer's tokens. `positions`, `strip` and
`trend` draw charts on a `canvas`, and `plot` draws line charts. `terminal_svg` turns any of them
into SVG.
"""
