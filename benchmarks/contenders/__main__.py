"""One contender's process. For each line that gives a number of steps, it answers with a round."""

import gc
import itertools
import json
import os
import pkgutil
import sys

from benchmarks.workload import Workload

answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Libraries may print.
entry = json.loads(sys.argv[1])
workload = Workload(**entry["workload"])
gc.disable()  # Loading is quicker so. Each contender then runs with the collector as usual.
make = pkgutil.resolve_name(f"benchmarks.contenders.{entry['function']}")
run, batches = make(workload, entry["threads"], **entry["options"]), workload.batches()
gc.enable()
for line in sys.stdin:
    print(json.dumps(run(list(itertools.islice(batches, int(line))))), file=answers, flush=True)
