"""A simulated dive on a procedural reef, with a color chart whose true colors are known."""
