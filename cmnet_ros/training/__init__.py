"""Datasets, augmentation, losses and the training loop. Runtime code never imports this."""
