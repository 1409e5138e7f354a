"""fedray's entry points without Ray, for tests that are not about Ray. The bits are the same."""

from functools import partial

import fedray

run = partial(fedray.run, in_process=True)
sweep = partial(fedray.sweep, in_process=True)
search = partial(fedray.search, in_process=True)
resume = partial(fedray.resume, in_process=True)
