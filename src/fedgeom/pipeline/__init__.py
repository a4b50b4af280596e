"""One run, in order: read, featurize, train, write."""
