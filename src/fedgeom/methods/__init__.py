"""The methods, one to a file, and the stages that they share.

`registry` finds a method by name, and `recipe` turns it into the stages that the runner executes. The package is
private: `fedgeom.extend` exports what users need for a method of their own.
"""
