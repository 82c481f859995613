"""Jobs: starting them on a cluster, following them, and bringing their results home."""
