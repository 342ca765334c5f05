"""People on the floor → Tracks."""
