"""What runs on the nodes. It is sent as one archive, and may use only Python 3.8's standard library."""
