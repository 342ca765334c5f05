"""Pictures → sightings."""
