"""The methods, one to a file, and the stages that they share. Private: `fedgeom.extend` has the public part."""
