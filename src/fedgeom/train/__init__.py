"""Local training: the loop, its batches, optimizers and losses, and the random views of images.

Methods declare their training by filling the slots of `Learner`, and `Rounds` puts those through the loop. The package
is private. Its public names are exported by `fedgeom.extend`.
"""
