"""`cmnet study`: the effect of enhancement on detection, feature matching and fiducials."""
