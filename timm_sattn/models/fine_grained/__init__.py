"""Methods for telling near-identical classes apart, each around any convolutional backbone."""
