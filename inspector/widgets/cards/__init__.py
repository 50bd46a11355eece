"""What the session screen's boxes can show. Each card is a pure function of its data and size.

Start with `card.py`.
"""
