"""From labelled images to batches of crops and targets."""
