"""Running one of the catalog's models. `families` only writes them, and so needs no sayso."""

import sayso
from tests.models import families


def measured(path, name, runtime="native", **settings):
    with sayso.load(path, runtime=runtime, **families.LOADING | settings) as model:
        return families.measure(model, name)
