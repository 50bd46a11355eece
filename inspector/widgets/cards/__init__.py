"""What the session screen's boxes can show. Each card is a pure function of facts and room."""
