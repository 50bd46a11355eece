from tests.inspector.snapshots.test_recordings import replays_as_stored


def test_a_what_if(looks_as_stored):
    assert replays_as_stored(looks_as_stored, "positions", "v", "would take about")
