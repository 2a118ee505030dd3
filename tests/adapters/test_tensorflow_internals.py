"""What `runtime/` takes from TensorFlow's private modules, for want of a public way. Each test names its user."""

import threading

import numpy as np
import pytest
import tensorflow as tf


def test_a_map_can_run_on_its_readers_thread():
    """runtime/datasets.py"""
    from tensorflow.python.data.ops.map_op import _MapDataset

    def thread(_):
        return tf.numpy_function(lambda: np.uint64(threading.get_ident()), [], tf.uint64)

    mapped = _MapDataset(tf.data.Dataset.range(3), thread, use_inter_op_parallelism=False, preserve_cardinality=True)
    options = tf.data.Options()
    options.experimental_optimization.apply_default_optimizations = False
    options.autotune.enabled = False
    assert list(mapped.with_options(options).as_numpy_iterator()) == [threading.get_ident()] * 3


def test_a_dataset_can_be_wrapped_with_an_iterator_of_its_own():
    """runtime/interrupts.py"""
    from tensorflow.python.data.ops.dataset_ops import UnaryUnchangedStructureDataset
    from tensorflow.python.data.ops.iterator_ops import OwnedIterator

    class Doubling(OwnedIterator):
        def __next__(self):
            return 2 * super().__next__()

    numbers = tf.data.Dataset.range(3)
    wrapped = UnaryUnchangedStructureDataset(numbers, numbers._variant_tensor)
    assert isinstance(iter(wrapped), OwnedIterator)
    assert list(map(int, Doubling(wrapped))) == [0, 2, 4]


def test_a_function_that_waits_can_be_cancelled():
    """runtime/service/fetching.py"""
    from tensorflow.python.eager.cancellation import CancellationManager

    manager, empty = CancellationManager(), tf.queue.FIFOQueue(1, tf.int32)
    wait = manager.get_cancelable_function(tf.function(empty.dequeue, autograph=False).get_concrete_function())
    threading.Timer(0.1, manager.start_cancel).start()
    with pytest.raises(tf.errors.CancelledError):
        wait()


def test_a_python_function_can_be_registered_under_a_chosen_token(monkeypatch):
    """runtime/service/worker.py registers it, and client.py knows a worker without it by the message."""
    from tensorflow.python.ops.script_ops import _py_funcs

    def negated(value):
        return -value

    def call():
        return tf.raw_ops.PyFunc(input=[2], token="chosen", Tout=[tf.int32])[0]

    with pytest.raises(tf.errors.OpError, match="callback with key=chosen"):
        call()

    monkeypatch.setitem(_py_funcs._funcs, "chosen", negated)
    assert call() == -2


def test_the_coordination_service_can_be_turned_off():
    """runtime/devices.py. MultiWorkerMirroredStrategy sets up its own only where there is no setting yet."""
    from tensorflow.python.eager.context import Context, context

    assert isinstance(context(), Context)
    fresh = Context()
    fresh.configure_coordination_service("")
    assert fresh.coordination_service.service_type == ""


def test_a_graph_can_be_called_with_a_flat_list_of_tensors():
    """learning/learners/keras/trained_model.py"""
    weight = tf.Variable(2.0)
    graph = tf.function(lambda x: {"y": x * weight}).get_concrete_function(tf.TensorSpec([None]))
    assert graph.inference_fn.call_preflattened([tf.constant([3.0]), *graph.captured_inputs])["y"].numpy() == [6]
