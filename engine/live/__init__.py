"""What every live source shares: its feed of events, its request queue and its steering."""
