"""`cmnet adapt`: weights that give frames the look of a detector's training set."""
