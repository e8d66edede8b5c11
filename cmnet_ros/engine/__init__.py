"""The inference engine: run the network on a thumbnail, then render the frame in one pass."""
