"""Which sightings are one person, and where each puts them. Shared by registration, fusion and tracking."""
