"""The jobs that the commands do. `stages` is the main one: footage → sightings → rig → tracks."""
