"""Other programs' files. Each module knows one format; `rigs` and `sightings` tell which one a path holds."""
