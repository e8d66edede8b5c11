"""`cmnet evaluate`: per-image and mean scores, compared with the baselines."""
