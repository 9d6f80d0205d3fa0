"""Print the N names that are in the most files: rank.py N FILE..."""

import sys
from collections import Counter
from pathlib import Path

counts = Counter(name for file in sys.argv[2:] for name in Path(file).read_text().split())
for name, count in counts.most_common(int(sys.argv[1])):
    print(f"{count:4} {name}")
