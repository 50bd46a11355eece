"""How each thing is drawn, for the app, the prints and the exports alike. It needs no Textual."""
