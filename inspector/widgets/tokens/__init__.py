"""The token stream: `layout.py` wraps and paints tokens, and `view.py` scrolls and selects them."""
