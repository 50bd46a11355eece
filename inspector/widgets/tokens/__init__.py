"""The token stream: its layout, its painting, its legend, and one round opened."""
