"""The torch modules of the network."""
