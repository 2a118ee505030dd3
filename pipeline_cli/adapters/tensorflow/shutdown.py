"""Lets Python shut down while an iterator is still reading ahead.

Once its shutdown has begun, Python ends any other thread that asks for the GIL. An iterator's destructor waits for
its prefetching thread to report that it is done, which a thread that was ended inside Python never does.
"""

from __future__ import annotations

import atexit
import ctypes
import gc

from tensorflow.python.data.ops import iterator_ops, multi_device_iterator_ops

_ITERATORS = (iterator_ops.OwnedIterator, multi_device_iterator_ops.OwnedMultiDeviceIterator)
# A key for each iteration that has begun and whose iterator still exists.
open_iterations: set[object] = set()


@atexit.register
def _keep_iterators_alive() -> None:
    """Gives each iterator a reference that is never dropped, so its destructor does not run.

    They have to be searched for, since one over `dataset().map(...)` is made without any call to pipe.
    """
    if not open_iterations:
        return
    gc.unfreeze()
    for found in gc.get_objects():
        # `isinstance` would wake up lazy proxies.
        if issubclass(type(found), _ITERATORS):
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(found))
