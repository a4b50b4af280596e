"""The methods that FedRG and GGEUR are compared with, one to a file. The package is private.

To add a baseline:

1. Write a file here with a subclass of `Method`, whose fields are its settings and whose `stages` returns its stages.
   Most need one subclass of `Rounds` that overrides the slots in which they differ; `fedprox.py` is a short example.
   The file may import from `methods`, `train`, `models`, `core`, `stats` and `utils`, and never from `engines` or
   `evaluation`. The module's docstring names the paper and says what the method does.
2. List the class in `FAMILIES` in `methods/registry.py`. The tests that every method must pass then include it.
3. Test its formula against worked numbers in `tests/methods/baselines`, and give `scripts/break_methods.py` a broken
   line that this test catches.
4. Describe it in `docs/methods/baselines.md`, and run `docs/make_settings.py`.
"""
