"""Simulated federations: ways to split one data set among sites, and to corrupt their labels.

`Partition.split` applies them. A new kind is a class with an entry in `SPLITS` or `NOISES`.
"""
