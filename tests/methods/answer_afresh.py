"""Answer recorded requests, last first, each with a site rebuilt from settings, names and disk alone."""

import json
import sys
from pathlib import Path

from fedgeom.core.progress import Progress
from fedgeom.core.record import decode, encode
from fedgeom.core.site import Request, Site
from fedgeom.core.store import Store
from fedgeom.study.federation import Federations
from fedgeom.study.study import Study

job = json.loads(sys.argv[1])
folder = Path(job["folder"])
(run,) = Study(job["study"], folder).with_overrides(job["settings"]).runs()
federation = Federations(Progress(False)).of(run)
requests = decode((folder / "requests").read_bytes())

replies = dict.fromkeys(requests)
for place in reversed(requests):
    request, task = Request(**requests[place]), federation.task(run)
    store = Store(folder / "checkpoint" / f"site-{task.sites.index(request.site)}")
    site = Site(request.site, federation.samples(request.site), run.recipe.stages(task), run.seed, store)
    replies[place] = site.answer(request).reply
(folder / "replies").write_bytes(encode(replies))
