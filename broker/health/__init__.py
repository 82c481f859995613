"""Whether a node is worth its price. Programs on the node gather raw facts, and they are judged here."""
