"""Start-up is most of a one-photo run. These settings shorten it."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

STARTUP_VARIABLES = {
    "OPENBLAS_NUM_THREADS": "1",  # NumPy would start a spinning thread per core; counting multiplies no large matrix
    "PYDANTIC_DISABLE_PLUGINS": "1",  # the plugin search reads the metadata of every installed package
}


@contextmanager
def shorten_startup() -> Iterator[None]:
    """Wrap the imports and the loading of the model. The environment is restored afterwards.

    What they allocate lives until the exit, so the garbage collector never scans it: not now, nor at the exit.
    """
    added_variables = {name: value for name, value in STARTUP_VARIABLES.items() if name not in os.environ}
    os.environ.update(added_variables)
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        for name in added_variables:
            del os.environ[name]
