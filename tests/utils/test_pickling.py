import pickle

import cloudpickle

from dagselect.utils.pickling import register_lazy_import_reducer


def test_a_closure_with_an_unresolved_lazy_import_survives_pickling():
    register_lazy_import_reducer()
    namespace = {"__name__": "example"}
    exec("lazy from math import sqrt\nfunction = lambda value: sqrt(value)", namespace)
    assert pickle.loads(cloudpickle.dumps(namespace["function"]))(9) == 3
