"""Placing and following the cameras of a live map, from the sightings so far."""
