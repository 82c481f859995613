"""Programs that are sent to a node, each alone. They use only the standard library of Python 3.8."""
