"""`cmnet report`: a self-contained HTML report on a dive's image quality, with its data as CSV."""
