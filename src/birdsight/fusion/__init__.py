"""Sightings and a Rig → people on the floor."""
