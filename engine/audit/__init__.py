"""Gets the target's scores for a recording's answers. `specview.sessions.audit` judges them."""
