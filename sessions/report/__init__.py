"""Lays out what the analyses found as a Document, and draws one for a terminal or a screen."""
