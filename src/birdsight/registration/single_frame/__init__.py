"""Places cameras from one instant alone, given their lenses and mounts."""
