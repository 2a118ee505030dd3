"""What the models and the command take from private names. The files named `*_internals.py` pin the others."""

import subprocess
import sys

import keras

from pipeline_cli.learning.learners.keras.models.parts import all_layers


def test_keras_lists_the_layers_inside_a_layer():
    attention = keras.layers.MultiHeadAttention(1, 2)
    given = keras.Input([3, 2])
    model = keras.Model(given, attention(given, given))
    assert attention.query_dense in all_layers(model)


def test_a_keras_tensor_knows_its_layer():
    """training/models/building.py"""
    layer = keras.layers.Dense(2)
    assert layer(keras.Input([3]))._keras_history.operation is layer


def test_exit_functions_can_be_run_before_a_quick_exit():
    """cli/process.py"""
    code = "import atexit, os; atexit.register(os.write, 1, b'ran'); atexit._run_exitfuncs(); os._exit(0)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).stdout == b"ran"


def test_keras_and_tensorflow_keep_their_seeds_where_training_sets_them_aside():
    """learning/learners/keras/isolation.py"""
    from keras.src.backend.common import global_state
    from tensorflow.python.eager import context

    keras.utils.set_random_seed(7)
    assert 7 in vars(global_state.GLOBAL_STATE_TRACKER).values()
    assert vars(context.context())["_seed"] == 7 and "_rng" in vars(context.context())
