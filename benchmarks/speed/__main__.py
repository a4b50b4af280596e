"""Our speed beside Flower's simulator, a plain PyTorch loop and pooled cleanlab, on the same work.

    python benchmarks/speed DATA [--only PART]... [--repeats N]

DATA holds embeddings/{cifar10,cifar100} and images/{cifar10,office_caltech10}; docs/results.md says how to build it.
It needs the extra `[peers]`. Every measurement is a process of its own with one thread, and the contenders take turns.
A ratio is the median over the repeats, with the least and greatest. docs/results.md explains each part.
"""

import argparse
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from parts import PARTS

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("data", type=Path)
parser.add_argument("--only", action="append", choices=PARTS)
parser.add_argument("--repeats", type=int, default=3)
arguments = parser.parse_args()
for name in arguments.only or PARTS:
    PARTS[name](arguments.data.absolute(), arguments.repeats)
