"""Configuration, augmentation, targets, losses, the training loop and export."""
