"""Training of the graph-registration paper's two networks, and the measures that it is judged by."""
