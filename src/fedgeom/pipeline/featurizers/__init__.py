"""Featurizers, which turn the rows of a source into a model's inputs. `base.py` has their one interface."""
