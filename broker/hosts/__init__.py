"""A cluster of the user's own servers, which are reached over SSH and are never timed, powered off or wiped."""
